package workflows_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
)

// node describes a workflow, from which Python builds a canvas and Go a Step.
type node struct {
	Kind      string  `json:"kind"` // task, chain, group or chord
	Name      string  `json:"name,omitzero"`
	Args      []int   `json:"args,omitzero"`
	Immutable bool    `json:"immutable,omitzero"`
	Fail      bool    `json:"fail,omitzero"`
	Steps     []*node `json:"steps,omitzero"`
	Body      *node   `json:"body,omitzero"`
	// Operator has Python build a chain with | and not with chain().
	Operator bool `json:"operator,omitzero"`
	// Keywords has it pass the options to chain(), which then leaves its steps as they are.
	Keywords  bool    `json:"keywords,omitzero"`
	Options   options `json:"options,omitzero"`
	Link      *node   `json:"link,omitzero"`
	LinkError *node   `json:"link_error,omitzero"`
}

// options are those of a step, and also what a task finds that it ran with.
type options struct {
	Queue    string `json:"queue,omitzero"`
	Priority uint8  `json:"priority,omitzero"`
	// A task cannot tell how long its countdown was, and reports 1 for any.
	Countdown float64 `json:"countdown,omitzero"`
	// Expires is a multiple of 1000 s, so that a task can tell which one it got.
	Expires       int            `json:"expires,omitzero"`
	TimeLimit     int            `json:"time_limit,omitzero"`
	SoftTimeLimit int            `json:"soft_time_limit,omitzero"`
	Headers       map[string]int `json:"headers,omitempty"`
	// A task reports an ETA as a countdown, and does not report its compression.
	ETA         string `json:"eta,omitzero"`
	Compression string `json:"compression,omitzero"`
}

func (o options) String() string {
	data, _ := json.Marshal(o)
	return string(data)
}

// parts returns the steps and the body.
func (n *node) parts() []*node {
	if n.Body == nil {
		return n.Steps
	}
	return append(n.Steps[:len(n.Steps):len(n.Steps)], n.Body)
}

// String resembles the Python that builds the workflow. A task that fails has a ! after its name.
func (n *node) String() string {
	var parts []string
	for _, step := range n.Steps {
		parts = append(parts, step.String())
	}
	text := n.Kind + "(" + strings.Join(parts, ", ") + ")"
	switch {
	case n.Kind == "task":
		text = n.Name + map[bool]string{true: "!"}[n.Fail] + map[bool]string{true: ".si", false: ".s"}[n.Immutable] +
			"(" + strings.Trim(fmt.Sprint(n.Args), "[]") + ")"
	case n.Kind == "chord":
		text = fmt.Sprintf("chord([%s], %v)", strings.Join(parts, ", "), n.Body)
	case n.Operator:
		text = "(" + strings.Join(parts, " | ") + ")"
	}
	if set := n.Options.String(); set != "{}" {
		text += map[bool]string{true: ".keywords(", false: ".set("}[n.Keywords] + set + ")"
	}
	if n.Immutable && n.Kind != "task" {
		text += ".set(immutable=True)"
	}
	if n.Link != nil {
		text += fmt.Sprintf(".link(%v)", n.Link)
	}
	if n.LinkError != nil {
		text += fmt.Sprintf(".link_error(%v)", n.LinkError)
	}
	return text
}

// generator makes one workflow. Each seed has its own rates, so that some
// workflows are plain and deep, and others are full of options or failures.
type generator struct {
	*rand.Rand
	failures, options, links float64
	tasks, most              int
}

func generate(seed uint64) *node {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.failures, g.options, g.links = pick(g, 0, 0, 0.1, 0.25), pick(g, 0, 0.15, 0.4), pick(g, 0, 0.1, 0.25)
	g.most = 4 + g.IntN(12)
	return g.compound(2 + g.IntN(4))
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) chance(p float64) bool { return g.Float64() < p }

func (g *generator) step(depth int) *node {
	if depth > 0 && g.tasks < g.most && g.chance(0.6) {
		return g.compound(depth)
	}
	g.tasks++
	n := &node{Kind: "task", Name: fmt.Sprint("t", g.tasks), Immutable: g.chance(0.25), Fail: g.chance(g.failures)}
	if g.chance(0.3) {
		n.Args = []int{g.tasks}
	}
	return g.decorate(n, depth)
}

func (g *generator) compound(depth int) *node {
	n := &node{Kind: pick(g, "chain", "chain", "group", "group", "chord")}
	size := pick(g, 1, 2, 2, 2, 2, 2, 3, 3)
	if n.Kind == "chain" {
		n.Operator = g.chance(0.4)
		n.Keywords = !n.Operator && g.chance(0.5)
	} else if g.chance(0.02) {
		size = 0
	}
	for range size {
		n.Steps = append(n.Steps, g.step(depth-1))
	}
	n.Immutable = g.chance(0.05)
	if n.Kind == "chord" {
		n.Body = g.step(depth - 1)
	}
	return g.decorate(n, depth)
}

func (g *generator) decorate(n *node, depth int) *node {
	if g.chance(g.options) {
		for range 1 + g.IntN(3) {
			g.setOption(&n.Options)
		}
	}
	if g.tasks < 2*g.most && g.chance(g.links) {
		n.Link = g.step(min(depth, 2))
	}
	if g.tasks < 2*g.most && g.failures > 0 && g.chance(2*g.links) {
		n.LinkError = g.step(pick(g, 0, 0, 0, 1))
	}
	return n
}

func (g *generator) setOption(o *options) {
	switch value := 1 + g.IntN(9); g.IntN(10) {
	case 0, 1:
		o.Queue = pick(g, queues...)
	case 2:
		o.Priority = uint8(value)
	case 3:
		o.Countdown = 0.01
	case 4:
		o.Expires = 1000 * value
	case 5:
		o.TimeLimit = 200 + value
	case 6:
		o.SoftTimeLimit = 100 + value
	case 7:
		o.Headers = map[string]int{pick(g, "mark_a", "mark_b"): value}
	case 8:
		o.ETA = "2020-01-02T03:04:05+00:00"
	case 9:
		o.Compression = "zlib"
	}
}
