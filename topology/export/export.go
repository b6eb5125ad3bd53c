// Package export converts between topology files and RabbitMQ's own terms: a
// live vhost or a definitions file to YAML, and a topology to definitions.
//
// [YAML] guesses which objects amqproute generated (fold.go), writes a file
// (render.go), loads that, and compares it with the source. It revises its
// guesses until the two agree, so what it returns plans as unchanged.
package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/reconcile"
)

// Source is what to export.
type Source struct {
	// Live comes from [reconcile.Reconciler.Read] or [ReadDefinitions].
	Live *reconcile.Live
	// NameVHost writes the vhost into the file. Without it, the URL chooses.
	NameVHost bool
	// LeftOut names what the source holds besides a topology, such as "3 users".
	LeftOut []string
	// Notes say what the source spells out and a broker does not act on.
	Notes []string
}

// Result is an exported topology.
type Result struct {
	YAML string
	// Topology is the YAML, loaded.
	Topology *topology.Topology
	// Notes say what the file leaves out or cannot know. It also has them as comments.
	Notes []string
}

// An object is an exchange, a queue or a policy.
type object struct {
	kind reconcile.Kind
	name string
}

func exchange(name string) object { return object{reconcile.Exchange, name} }
func queue(name string) object    { return object{reconcile.Queue, name} }

func destination(b topology.BindingObject) object {
	if b.ToExchange {
		return exchange(b.Destination)
	}
	return queue(b.Destination)
}

func (o object) String() string { return fmt.Sprintf("%s %q", o.kind, o.name) }

// An exporter holds the decisions that stand from one attempt to the next.
type exporter struct {
	Source
	omitted  map[object]string   // with the reason
	ignores  map[object][]string // the loader's rules that an object breaks
	unfolded map[string]string   // queues, or theLadder, with the reason
	// incomplete is set if apply would add generated objects to the source.
	incomplete bool
	resolver   *topology.Resolver
	accepted   []topology.PolicyConflict // one for each entry of accept_hazards
}

// YAML writes the source as a short topology file, with retry queues, dead
// queues and the delay ladder folded back into the keys that generate them.
func YAML(source Source) (*Result, error) {
	if source.Live.Missing {
		return nil, fmt.Errorf("vhost %q does not exist, or the user has no permission in it", source.Live.VHost)
	}
	x := &exporter{
		Source: source, omitted: omissions(source.Live), ignores: map[object][]string{}, unfolded: map[string]string{},
		resolver: source.Live.Objects.Resolver(),
	}
	for {
		f := x.fold()
		x.foldPolicyDeadLetters(f)
		doc := x.render(f)
		topo, err := topology.Parse("export", []byte(doc.String()))
		var invalid *topology.Error
		if errors.As(err, &invalid) && x.mend(f, doc, invalid.Problems) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("vhost %q cannot be written as a topology file: %w", x.Live.VHost, err)
		}
		if revised, err := x.verify(f, topo); err != nil {
			return nil, err
		} else if !revised && !x.acceptHazards(topo) {
			return &Result{YAML: doc.String(), Topology: topo, Notes: doc.notes}, nil
		}
	}
}

// omissions finds the objects that come and go with a connection or a plugin.
func omissions(live *reconcile.Live) map[object]string {
	const federation, running = "that federation makes for itself", "that running programs make for themselves"
	omitted := map[object]string{}
	for _, q := range live.Objects.Queues {
		switch {
		case strings.HasPrefix(q.Name, "amq."):
			omitted[queue(q.Name)] = "that the broker named"
		case q.Arguments["x-internal-purpose"] == "federation":
			omitted[queue(q.Name)] = federation
		case topology.Incidental(q.Name):
			omitted[queue(q.Name)] = running
		}
	}
	for _, e := range live.Objects.Exchanges {
		switch {
		case e.Arguments["x-internal-purpose"] == "federation":
			omitted[exchange(e.Name)] = federation
		case topology.Incidental(e.Name):
			omitted[exchange(e.Name)] = running
		}
	}
	return omitted
}

// mend deals with the objects that the loader refused, and reports whether it
// found one. A broker may hold what a newer one refuses, so a rule about
// settings is silenced. An object that no file can express is left out.
func (x *exporter) mend(f *folding, doc *document, problems []topology.Problem) (mended bool) {
	const refused = "refused-setting"
	handled := map[object]bool{}
	for _, p := range problems {
		o, ok := doc.objectAt(p.Line)
		if !ok || handled[o] || p.Rule == "limit" {
			continue
		}
		handled[o] = true
		switch {
		case o.kind == reconcile.Queue && f.folds(o.name):
			x.unfolded[o.name] = p.Message
		case p.Rule == "name-collision" && f.maxDelay > 0:
			x.unfolded[theLadder] = p.Message
		case p.Rule == refused && !slices.Contains(x.ignores[o], refused):
			x.ignores[o] = append(x.ignores[o], refused)
		case x.omitted[o] == "":
			x.omitted[o] = "that no file can express (" + p.Message + ")"
		default:
			continue
		}
		mended = true
	}
	return mended
}

// notes lists what a reader of the file should know.
func (x *exporter) notes(f *folding, undefined []object) []string {
	notes := slices.Clone(x.Notes)
	leftOut := slices.Clone(x.LeftOut)
	if n := len(x.Live.Exclusive); n > 0 {
		leftOut = append(leftOut, fmt.Sprintf("exclusive queues (%d)", n))
	}
	if n := len(x.Live.Objects.OperatorPolicies); n > 0 {
		leftOut = append(leftOut, fmt.Sprintf("operator policies (%d)", n))
	}
	if len(leftOut) > 0 {
		notes = append(notes, "Left out: "+strings.Join(leftOut, ", ")+".")
	}
	byReason := map[string][]object{}
	for o, reason := range x.omitted {
		byReason[reason] = append(byReason[reason], o)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		notes = append(notes, fmt.Sprintf("Left out, with their bindings, objects %s: %s.", reason, some(byReason[reason])))
	}
	if len(undefined) > 0 {
		notes = append(notes, "Marked external, as bindings name them and nothing defines them: "+some(undefined)+".")
	}
	if len(x.ignores) > 0 {
		notes = append(notes, "Kept under ignore, with settings that RabbitMQ 4 refuses: "+some(slices.Collect(maps.Keys(x.ignores)))+".")
	}
	for _, owner := range slices.Sorted(maps.Keys(x.unfolded)) {
		what := "The generated objects of " + queue(owner).String()
		if owner == theLadder {
			what = "The objects of delayed_delivery"
		}
		notes = append(notes, fmt.Sprintf("%s are written out in full: %s.", what, x.unfolded[owner]))
	}
	if x.incomplete {
		notes = append(notes, "The source lacks some of the generated objects for delays and for retries to a full queue: apply adds them.")
	}
	for _, c := range x.accepted {
		notes = append(notes, "Accepted under accept_hazards, since only the broker's operator can change it: "+c.String()+".")
	}
	if len(f.delays) > 0 {
		notes = append(notes, "A broker knows retry delays, but not their order or max_retries: each is used once here, shortest first.")
	}
	return append(notes, "A broker holds no routes, schedules, tests or consumer settings: add them here.")
}

// some names the first few objects.
func some(objects []object) string {
	const shown = 5
	slices.SortFunc(objects, func(a, b object) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name)) })
	var names []string
	for _, o := range objects[:min(len(objects), shown)] {
		names = append(names, o.String())
	}
	if len(objects) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(objects)-shown))
	}
	return strings.Join(names, ", ")
}
