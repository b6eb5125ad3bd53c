package beat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/topology"
)

// application is the owner of some of the records in Redis, which all the
// applications of a vhost share. As in the checkpoint, it is known by its
// queues. It does no I/O.
type application struct {
	file []Entry
	// hasQueue is nil if there is no file, and then every record is the application's.
	hasQueue func(name string) bool
}

// newApplication takes a topology that may be nil.
func newApplication(topo *topology.Topology) application {
	if topo == nil {
		return application{}
	}
	return application{fileEntries(topo), func(name string) bool {
		_, ok := topo.Queue(name)
		return ok
	}}
}

// owns is also true of a record that names no queue, which is everyone's.
func (a application) owns(r record) bool {
	return a.hasQueue == nil || len(r.Queues) == 0 || slices.ContainsFunc(r.Queues, a.hasQueue)
}

func (a application) inFile(name string) (Entry, bool) {
	i := slices.IndexFunc(a.file, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		return Entry{}, false
	}
	return a.file[i], true
}

// find returns the slot of the application's record among those that match, or -1.
func (a application) find(records namesakes, match func(record) bool) (int, error) {
	var own []int
	for slot, r := range records {
		if match(r) && a.owns(r) {
			own = append(own, slot)
		}
	}
	switch {
	case len(own) == 0:
		return -1, nil
	case len(own) > 1 && a.hasQueue == nil:
		return -1, ErrAmbiguous
	}
	return own[0], nil
}

// notFound says whose the name is, if it is another application's.
func (a application) notFound(records namesakes) error {
	for _, r := range records {
		if r.defines() && !a.owns(r) {
			return fmt.Errorf("%w here: %w, for queue %q", ErrNotFound, ErrOtherApplication, r.Queues[0])
		}
	}
	return ErrNotFound
}

// pauseOf returns the slot of the record that was written for one of the file's
// schedules, or -1. direct is false if the task has since been routed to other
// queues, or if the record is that of an application whose queue the file also has.
func (a application) pauseOf(e Entry, records namesakes) (slot int, direct bool) {
	about := func(r record) bool { return r.FileTask == e.Task && a.owns(r) }
	slot = slices.IndexFunc(records, func(r record) bool {
		return about(r) && (slices.Equal(r.Queues, e.Queues) ||
			slices.ContainsFunc(r.Queues, func(queue string) bool { return slices.Contains(e.Queues, queue) }))
	})
	if slot >= 0 {
		return slot, true
	}
	return slices.IndexFunc(records, about), false
}

// state returns the record that says whether one of the file's schedules is paused, or the zero record.
func (a application) state(e Entry, records namesakes) record {
	if slot, _ := a.pauseOf(e, records); slot >= 0 {
		return records[slot]
	}
	if len(records) > 0 && !records[0].Scoped {
		return records[0]
	}
	return record{}
}

var (
	errFileFires  = errors.New("the file has a schedule of this name, which fires instead: remove this one")
	errOtherFires = errors.New("an earlier entry of this name fires instead: remove one of them")
)

// merge lays the records in Redis over the file's entries, and sorts by name.
// Of the application's own entries of one name, the first is the one that
// fires. The entries that were added for queues outside the file are in others.
func (a application) merge(records map[string]namesakes) (own, others []Entry) {
	own = slices.Clone(a.file)
	taken := make(map[string]error, len(own))
	for i, e := range own {
		r := a.state(e, records[e.Name])
		own[i].Paused, own[i].since, taken[e.Name] = r.Paused, r.Since, errFileFires
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		for _, r := range records[name] {
			if !r.defines() {
				continue
			}
			e := r.entry(name)
			if !a.owns(r) {
				e.foreign = true
				others = append(others, e)
				continue
			}
			e.Problem = cmp.Or(taken[name], e.Problem)
			if own = append(own, e); a.hasQueue != nil {
				taken[name] = cmp.Or(taken[name], errOtherFires)
			}
		}
	}
	slices.SortStableFunc(own, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return own, others
}
