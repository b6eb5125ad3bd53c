package task_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/topology"
)

func Example() {
	type operands struct {
		X int `json:"x"`
		Y int `json:"y"`
	}
	add := task.Define[operands, int]("math.add")

	topo, err := topology.Load("topology.yaml")
	if err != nil {
		log.Fatal(err)
	}
	config := task.Config{URL: "amqp://localhost", Topology: topo}
	worker, err := task.NewWorker(task.WorkerConfig{Config: config})
	if err != nil {
		log.Fatal(err)
	}
	add.Handle(worker, func(_ context.Context, in operands) (int, error) { return in.X + in.Y, nil })

	// A worker is usually a program of its own.
	var working sync.WaitGroup
	defer working.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	working.Go(func() {
		defer stop()
		if err := worker.Run(ctx); err != nil {
			log.Print(err)
		}
	})

	client, err := task.NewClient(ctx, config)
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close(ctx)
	res, err := add.Delay(ctx, client, operands{X: 2, Y: 3})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(res.Get(ctx))
}
