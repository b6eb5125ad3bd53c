package main

import (
	"bytes"
	"cmp"
	"os"
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/export"
	"github.com/amqproute/amqproute/topology/graph"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// longWords makes a key of 40 words more.
var longWords = strings.Repeat(".word", 40)

// In each shape of file, the task "job.1" reaches the queue q1.
var fileShapes = []struct{ title, file string }{
	{"a chain of n exchanges", `
exchanges:
  hop0: {type: topic}
  hop$i: {type: topic, bindings: [{exchange: hop$h, keys: ["job.#"]}]}
queues:
  q$i: {bindings: [{exchange: hop$i, keys: [job.$i]}]}
routes:
  - {task: job.$i, exchange: hop0}
`}, {"a fan-out from n routes to n queues", `
exchanges: {all: {type: fanout}}
queues:
  q$i: {bindings: [{exchange: all}]}
routes:
  - {task: job.$i, exchange: all}
`}, {"n bindings on 8 headers", `
exchanges: {match: {type: headers}}
queues:
  q$i: {bindings: [{exchange: match, match: any, headers: {task: job.$i, a: $i, b: $i, c: $i, d: $i, e: $i, f: $i, region: eu}}]}
routes: [{task: job.1, queue: q1}, {task: "#", exchange: match}]
`}, {"n long patterns on one queue", `
exchanges: {jobs: {type: topic}}
queues:
  q1:
    bindings:
      - {exchange: jobs, keys: [job.$i, "#.k$i` + longWords + `.*"]}
routes:
  - {task: "*.k$i` + longWords + `.*", exchange: jobs}
  - {task: job.1, exchange: jobs}
`}, {"n queues, each with a policy, delays and a schedule", `
delayed_delivery: {max: 1d}
queues:
  q$i: {max_length: 1000, retry: {delays: [5s]}}
routes:
  - {task: job.$i, queue: q$i}
policies:
  p$i: {pattern: '(q|r)$i$', apply_to: queues, definition: {max-length-bytes: 1000000}}
schedules:
  s$i: {cron: "0 3 * * *", timezone: Europe/Paris, task: job.$i}
`}}

func fileScenes() []scene {
	scenes := []scene{{"file: none, or n in a folder", 2, 200, []step{
		inFolder,
		cli("--version", "amqproute"),
		cli("init", "topology.yaml"),
		cli("schema", "properties"),
		cli("completion bash", "complete"),
		given(func(s *stage) error {
			names := s.names("team$i")
			return cmp.Or(os.Remove(s.file()), s.times(func(i int) error {
				return os.WriteFile(s.path(names[i]+".yaml"), []byte("queues: {"+names[i]+": {}}"), 0o600)
			}))
		}),
		pure("topology.LoadFS", func(s *stage) error { return errOf(topology.LoadFS(os.DirFS(s.vhost.Dir), ".")) }),
		cli("check -f .", "$n warnings"),
	}}}
	for _, shape := range fileShapes {
		scenes = append(scenes, scene{"file: " + shape.title, 5, 300, append([]step{inFolder, withFile(shape.file)}, fileSteps...)})
	}
	return scenes
}

var fileSteps = []step{
	pure("topology.Load", func(s *stage) error { return errOf(topology.Load(s.file())) }),
	pure("topology.Check", func(s *stage) error { return errOf(topology.Check(topology.CheckOptions{}, s.file())) }),
	pure("Topology.ExplainTask", func(s *stage) error {
		e, err := s.vhost.Topology.ExplainTask("job.1", nil)
		if err != nil {
			return err
		}
		return atLeast(1, len(e.Lines()), nil)
	}),
	pure("Topology.PolicyConflicts", func(s *stage) error {
		return errOf(s.vhost.Topology.PolicyConflicts(s.vhost.Topology.Objects().Policies, nil))
	}),
	pure("Prover.Samples", func(s *stage) error {
		prover, names := routing.NewProver(s.vhost.Topology.Router()), 0
		for i := range s.vhost.Topology.Routes {
			names += len(prover.Samples(i).Names)
		}
		return atLeast(1, names, nil)
	}),
	pure("Graph.Focus", func(s *stage) error {
		return atLeast(1, len(graph.New(s.vhost.Topology, graph.Options{}).Focus(func(n graph.Node) bool { return n.Name == "q1" }).Nodes), nil)
	}),
	pure("reconcile.Diff, all new", func(s *stage) error {
		return atLeast(s.n, len(reconcile.Diff(s.vhost.Topology, &reconcile.Live{VHost: "/"}).Changes), nil)
	}),
	pure("reconcile.Diff, all extra", func(s *stage) error {
		empty, err := topology.Parse("empty.yaml", []byte("owns: ['hop*', 'p*', 'q*1']"))
		if err != nil {
			return err
		}
		return atLeast(1, len(reconcile.Diff(empty, &reconcile.Live{VHost: "/", Objects: *s.vhost.Topology.Objects()}).Extra), nil)
	}),
	pure("export.Definitions", func(s *stage) error {
		definitions, err := export.Definitions(s.vhost.Topology, "/")
		return cmp.Or(err, os.WriteFile(s.path("definitions.json"), definitions, 0o600))
	}),
	pure("export.ReadDefinitions, YAML", func(s *stage) error {
		definitions, err := os.ReadFile(s.path("definitions.json"))
		if err != nil {
			return err
		}
		source, err := export.ReadDefinitions(bytes.NewReader(definitions), "/")
		if err != nil {
			return err
		}
		return errOf(export.YAML(source))
	}),
	cli("check", ""),
	cli("route job.1", "q1"),
	cli("graph", "q1"),
	cli("graph --format mermaid", "q1"),
	cli("graph --format dot", "q1"),
	cli("graph --format svg", "</svg>"),
	cli("graph --format svg --generated", "</svg>"),
	cli("export --format definitions", "q1"),
	cli("export --format celery", "q1"),
	cli("export --from definitions.json", "q1"),
}
