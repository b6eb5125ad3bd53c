package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/internal/arg"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// theLadder stands for delayed delivery among the names of queues, which are never empty.
const theLadder = ""

// A folding is a guess, from names alone, at which objects were generated.
type folding struct {
	owners   map[object]string // each such object's queue, or theLadder
	auto     map[string]bool   // queues with dead_letter: auto
	delays   map[string][]time.Duration
	maxDelay time.Duration
}

func (f *folding) folds(queue string) bool { return f.auto[queue] || len(f.delays[queue]) > 0 }

func (f *folding) claim(owner string, queues ...string) {
	for _, name := range queues {
		f.owners[queue(name)], f.owners[exchange(topology.Inlet(name))] = owner, owner
	}
}

func (x *exporter) fold() *folding {
	f := &folding{owners: map[object]string{}, auto: map[string]bool{}, delays: map[string][]time.Duration{}}
	exchanges := map[string]bool{}
	for _, e := range x.Live.Objects.Exchanges {
		exchanges[e.Name] = true
	}
	if exchanges[topology.DelayExit] && x.unfolded[theLadder] == "" {
		f.foldLadder(&x.Live.Objects)
	}
	retries := map[string][]time.Duration{}
	for _, q := range x.Live.Objects.Queues {
		const infix = ".retry."
		if at := strings.LastIndex(q.Name, infix); at > 0 && q.Arguments[arg.DeadExchange] == topology.Inlet(q.Name[:at]) {
			if delay, ok := delayIn(q.Name[at+len(infix):]); ok {
				retries[q.Name[:at]] = append(retries[q.Name[:at]], delay)
			}
		}
	}
	f.foldRelays(&x.Live.Objects, x.unfolded)
	// A name sorts before those that are generated from it.
	for _, q := range x.Live.Objects.Queues {
		_, claimed := f.owners[queue(q.Name)]
		if !claimed && x.unfolded[q.Name] == "" && x.omitted[queue(q.Name)] == "" && exchanges[topology.Inlet(q.Name)] {
			f.foldQueue(q, retries[q.Name])
		}
	}
	return f
}

// foldRelays claims the relay queues, and the retry queues that end in them.
func (f *folding) foldRelays(o *topology.Objects, unfolded map[string]string) {
	for _, q := range o.Queues {
		if owner, generated := q.GeneratedFor(); generated && unfolded[owner] == "" && isOfRelay(q.Name) {
			f.claim(owner, q.Name)
		}
	}
}

// isOfRelay reports whether a name is that of a relay queue, of a retry queue
// that ends in one, or of the inlet of either.
func isOfRelay(name string) bool {
	name = strings.TrimSuffix(name, topology.Inlet(""))
	return strings.HasSuffix(name, topology.RelayQueue("")) || strings.HasSuffix(name, topology.Relayed(""))
}

// isOptional reports whether an object is a generated one that release 0.1 does
// not make, and that apply adds with no flag.
func isOptional(name string) bool {
	return isOfRelay(name) || topology.IsDueQueue(name) || name == topology.DelaySorter || topology.IsRouterOrMirror(name)
}

// addsOptional reports whether a change creates such an object, one of its bindings, or a level's guard.
func addsOptional(c reconcile.Change) bool {
	return c.Generated && c.Action == reconcile.Create &&
		(isOptional(c.Name) || c.Binding != nil && (isOptional(c.Binding.Source) || c.Binding.ToExchange && c.Binding.Source == c.Name))
}

// delayIn reads a delay as it is spelt in a generated name.
func delayIn(text string) (time.Duration, bool) {
	d, err := topology.ParseDuration(text)
	return d, err == nil && d > 0 && topology.FormatDuration(d) == text
}

func (f *folding) foldQueue(q topology.QueueObject, delays []time.Duration) {
	dead := q.Name + ".dead"
	target, deadLetters := q.Arguments[arg.DeadExchange]
	auto := target == topology.Inlet(dead) && q.Arguments[arg.DeadKey] == nil
	if !auto && len(delays) == 0 {
		return
	}
	f.owners[exchange(topology.Inlet(q.Name))] = q.Name
	if f.auto[q.Name] = auto; auto || !deadLetters {
		f.claim(q.Name, dead)
	}
	for _, delay := range delays {
		f.claim(q.Name, q.Name+".retry."+topology.FormatDuration(delay))
	}
	if len(delays) > 0 {
		f.delays[q.Name] = slices.Sorted(slices.Values(delays))
	}
}

// foldLadder finds the longest delay that the levels allow, rounded down to be readable.
func (f *folding) foldLadder(o *topology.Objects) {
	var levels []time.Duration
	for _, q := range o.Queues {
		if delay, ok := topology.DelayLevel(q.Name); ok {
			levels = append(levels, delay)
			f.owners[queue(q.Name)] = theLadder
		}
	}
	if len(levels) == 0 {
		return
	}
	f.claim(theLadder, topology.DelayDeadQueue, topology.DueQueue(""))
	for _, e := range o.Exchanges {
		if e.OfDelayLadder() {
			f.owners[exchange(e.Name)] = theLadder
		}
	}
	for _, q := range o.Queues {
		if topology.IsDueQueue(q.Name) {
			f.owners[queue(q.Name)] = theLadder
		}
	}
	for _, b := range o.Bindings {
		if limited, byName := b.DelayedByName(); byName && limited != b.Destination {
			f.owners[queue(b.Destination)], f.owners[exchange(topology.Inlet(limited))] = theLadder, theLadder
		}
	}
	f.maxDelay = min(2*slices.Max(levels)-slices.Min(levels), longestDuration)
	if f.maxDelay > 24*time.Hour {
		f.maxDelay = f.maxDelay.Truncate(time.Hour)
	} else if f.maxDelay > time.Hour {
		f.maxDelay = f.maxDelay.Truncate(time.Minute)
	}
}

type link struct{ from, to object }

// verify compares the loaded file with the source. Where folded objects differ
// from what the file generates, it unfolds them and reports that it did.
func (x *exporter) verify(f *folding, topo *topology.Topology) (revised bool, err error) {
	wrong := x.misfolded(f, reconcile.Implied(topo, x.Live))
	// A source with none of the optional objects is folded all the same.
	hasOptional := slices.ContainsFunc(x.Live.Objects.Queues, func(q topology.QueueObject) bool { return isOptional(q.Name) })
	incomplete := false
	for _, c := range reconcile.Diff(topo, x.Live).Changes {
		if c.Action != reconcile.Create && c.Action != reconcile.Update && c.Action != reconcile.Migrate {
			continue
		}
		if !hasOptional && addsOptional(c) {
			incomplete = true
			continue
		}
		o, problem := object{c.Kind, c.Name}, "differs from what amqproute makes"
		if c.Action == reconcile.Create {
			problem = "is missing"
		}
		if c.Binding != nil {
			o, problem = exchange(c.Binding.Source), fmt.Sprintf("lacks its binding to %q", c.Name)
		}
		owner, folded := f.owners[o]
		switch {
		case folded:
		case o.kind == reconcile.Queue && f.folds(o.name):
			owner = o.name
		case c.Generated && f.maxDelay > 0:
			owner = theLadder
		default:
			return false, fmt.Errorf("the export would not match the source: %s %s", o, problem)
		}
		wrong[owner] = o.String() + " " + problem
	}
	if len(wrong) > 1 {
		delete(wrong, theLadder) // it may fit once the queues do
	}
	maps.Copy(x.unfolded, wrong)
	revised, x.incomplete = len(wrong) > 0 || incomplete != x.incomplete, incomplete
	return revised, nil
}

// misfolded finds what the folding hides although the file does not generate it.
func (x *exporter) misfolded(f *folding, wanted *topology.Objects) map[string]string {
	generated, links := map[object]bool{}, map[link]int{}
	for _, e := range wanted.Exchanges {
		generated[exchange(e.Name)] = e.Generated()
	}
	for _, q := range wanted.Queues {
		generated[queue(q.Name)] = q.Generated()
	}
	for _, b := range wanted.Bindings {
		if b.Generated() {
			links[link{exchange(b.Source), destination(b)}]++
		}
	}
	wrong := map[string]string{}
	for o, owner := range f.owners {
		if problem := o.String() + " is not one of them"; !generated[o] && problem > wrong[owner] {
			wrong[owner] = problem
		}
	}
	for _, b := range x.bindings() {
		l := link{exchange(b.Source), destination(b)}
		if links[l]--; links[l] >= 0 {
			continue
		}
		for _, end := range []object{l.from, l.to} {
			if owner, folded := f.owners[end]; folded {
				wrong[owner] = fmt.Sprintf("%s has a further binding to %s", l.from, l.to)
			}
		}
	}
	return wrong
}

// bindings returns those of the source whose ends are not left out.
func (x *exporter) bindings() []topology.BindingObject {
	return slices.DeleteFunc(slices.Clone(x.Live.Objects.Bindings), func(b topology.BindingObject) bool {
		return x.omitted[exchange(b.Source)] != "" || x.omitted[destination(b)] != ""
	})
}
