package topology

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/routing"
)

// CheckOptions adjusts [Check]. The zero value works.
type CheckOptions struct {
	// BrokerVersion is the RabbitMQ version to hold the file to, such as 4.2 or
	// 3.13.7. Without it, what a newer version refuses is a warning.
	BrokerVersion string
}

// Report is the result of [Check].
type Report struct {
	// Problems holds errors and warnings, in the order of the files.
	Problems []Problem `json:"problems"`
	Errors   int       `json:"errors"`
	Warnings int       `json:"warnings"`
	// Queues, Routes and Tests count what was checked. They are 0 if the files
	// could not be understood, since only the rules of [Load] run then.
	Queues int `json:"queues"`
	Routes int `json:"routes"`
	Tests  int `json:"tests"`
}

// Check reads files as [Load] does, and then runs their tests and every rule,
// without a broker. Mistakes in the files are in the report; the error is for
// a file that cannot be read, or a wrong option.
func Check(options CheckOptions, paths ...string) (*Report, error) {
	return CheckFS(hostFS{}, options, paths...)
}

// CheckFS is [Check] for a file system such as an embed.FS.
func CheckFS(fsys fs.FS, options CheckOptions, paths ...string) (*Report, error) {
	broker, err := parseVersion(options.BrokerVersion)
	if err != nil {
		return nil, err
	}
	sources, err := readSources(fsys, paths)
	if refusal, ok := errors.AsType[*Error](err); ok {
		return &Report{Problems: refusal.Problems, Errors: len(refusal.Problems)}, nil
	} else if err != nil {
		return nil, err
	}
	l, result := load(sources), &Report{}
	if t := l.topology; l.understood {
		newChecker(&l.report, t, broker).run()
		result.Queues, result.Routes, result.Tests = len(t.Queues), len(t.Routes), len(t.Tests)
	}
	result.Problems = append([]Problem{}, l.sorted()...)
	result.Errors, result.Warnings = l.errors, len(result.Problems)-l.errors
	return result, nil
}

// checker runs the rules about what a topology means.
type checker struct {
	*report
	*Topology
	broker version
	// sparse routes as the router does, but to only one of the queues that are
	// bound alike. It tells whether a message arrives without listing a broadcast.
	sparse   *routing.Table
	outgoing map[string][]int // places in objects.Bindings, by source
	// selective holds the exchanges with a binding that takes only some messages.
	selective map[string]bool
	// settings holds what is in force for each queue of the file.
	settings map[string]QueueSettings
	// ways is nil until fateOf has used up hopsLeft.
	ways     *ways
	hopsLeft int
}

func newChecker(r *report, t *Topology, broker version) *checker {
	c := &checker{
		report: r, Topology: t, broker: broker, sparse: t.tableWithout(t.repeatedBindings()),
		outgoing: t.objects.bindingsBySource(), selective: map[string]bool{}, settings: make(map[string]QueueSettings, len(t.Queues)),
		hopsLeft: 8 * len(t.objects.Bindings),
	}
	for _, b := range t.objects.Bindings {
		if !b.Generated() && !c.takesAll(b) {
			c.selective[b.Source] = true
		}
	}
	for _, q := range t.Queues {
		c.settings[q.Name] = t.Settings(q)
	}
	return c
}

func (c *checker) run() {
	c.checkRoutes()
	c.checkBindings()
	c.checkReachable()
	c.checkDeadEnds()
	c.checkExpiryCycles()
	c.checkIgnored()
	c.checkLoss()
	c.checkPolicies()
	c.checkVersions()
	c.checkSchedules()
	c.checkTests()
}

// repeatedBindings returns the places of the bindings to queues that match just
// what an earlier one does.
func (t *Topology) repeatedBindings() (repeats []int) {
	seen := map[address]bool{}
	for i, b := range t.objects.Bindings {
		if b.ToExchange || b.Generated() {
			continue
		}
		alike := address{b.Source, b.Key}
		if t.takesAll(b) {
			alike.key = "#"
		} else if t.kind(b.Source) == routing.Headers {
			continue
		}
		if seen[alike] {
			repeats = append(repeats, i)
		}
		seen[alike] = true
	}
	return repeats
}

// tableWithout routes as if the bindings at the given places were not there.
func (t *Topology) tableWithout(places []int) *routing.Table {
	if len(places) == 0 {
		return t.router
	}
	sparse := *t.objects
	sparse.Bindings = slices.Clone(sparse.Bindings)
	for _, i := range places {
		sparse.Bindings[i] = BindingObject{} // which leads nowhere, and keeps the places of the others
	}
	return sparse.compile(nil)
}

func (o *Objects) bindingsBySource() map[string][]int {
	outgoing := make(map[string][]int, len(o.Exchanges))
	for i, b := range o.Bindings {
		outgoing[b.Source] = append(outgoing[b.Source], i)
	}
	return outgoing
}

func (t *Topology) kind(exchange string) routing.Kind {
	e, _ := t.router.Exchange(exchange)
	return e.Kind
}

// takesAll reports whether a binding matches every message.
func (t *Topology) takesAll(b BindingObject) bool {
	switch t.kind(b.Source) {
	case routing.Topic:
		return matchesAll(b.Key)
	case routing.Headers:
		rule := routing.NewHeaderRule(b.Arguments)
		return rule.Matches(nil)
	}
	return t.kind(b.Source) == routing.Fanout
}

func matchesAll(pattern string) bool {
	return strings.ReplaceAll(pattern+".", "#.", "") == "" && pattern != ""
}

// opaque reports whether an exchange may route in ways that the file does not
// show: it is a plugin's, or others bind to it.
func (t *Topology) opaque(e routing.Exchange) bool {
	declared, ok := t.exchanges[e.Name]
	return !e.Kind.Predictable() || ok && declared.External && declared.has("external")
}

// quoteAll lists names in a message, and cuts a long list short.
func quoteAll(names []string) string {
	const most = 5
	quoted := make([]string, min(len(names), most))
	for i := range quoted {
		quoted[i] = strconv.Quote(names[i])
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-most)
	}
	return strings.Join(quoted, ", ")
}
