// Command taskworker is the smallest worker, for measuring its memory. It
// prints a line for every hundred tasks that it runs, as celery_peer.py does.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

func main() {
	topo, err := topology.Load("topology.yaml")
	if err != nil {
		log.Fatal(err)
	}
	w, err := task.NewWorker(task.WorkerConfig{Config: task.Config{URL: os.Getenv("BROKER"), Topology: topo}})
	if err != nil {
		log.Fatal(err)
	}
	var ran atomic.Int64
	task.Define[struct{}, struct{}]("empty").Handle(w, func(context.Context, struct{}) (struct{}, error) {
		if ran.Add(1)%100 == 0 {
			fmt.Println()
		}
		return struct{}{}, nil
	})
	log.Fatal(w.Run(context.Background()))
}
