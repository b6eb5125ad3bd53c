package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

func ExampleReconciler_Apply() {
	topo, err := topology.Load("topology.yaml")
	if err != nil {
		log.Fatal(err)
	}
	r, err := reconcile.New(reconcile.Config{URL: "amqp://localhost", Topology: topo})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	done, err := r.Apply(context.Background(), reconcile.ApplyOptions{Wait: time.Minute})
	switch {
	case errors.Is(err, reconcile.ErrRefused):
		fmt.Println("an operator has to decide:", err)
	case err != nil:
		fmt.Println("failed, and safe to run again:", err)
	default:
		fmt.Println(len(done.Changes), "changes")
	}
}

func ExampleDiff() {
	topo, err := topology.Parse("topology.yaml", []byte(`
version: 1
owns: [old.*]
queues:
  mail: {ttl: 1m, dead_letter: none, bindings: [{exchange: amq.topic, keys: ["mail.#"]}]}
`))
	if err != nil {
		log.Fatal(err)
	}
	live := &reconcile.Live{Objects: topology.Objects{Queues: []topology.QueueObject{
		{Name: "mail", Type: topology.Classic, Durable: true},
		{Name: "old.mail", Type: topology.Classic, Durable: true},
		{Name: "theirs", Type: topology.Classic, Durable: true},
	}}}

	plan := reconcile.Diff(topo, live)
	for _, change := range append(plan.Changes, plan.Extra...) {
		fmt.Println(change)
	}
	// Output:
	// migrate queue mail: type classic -> quorum, x-message-ttl (unset) -> 60000
	// create binding amq.topic -> mail (key mail.#)
	// remove queue old.mail
	// keep queue theirs
}
