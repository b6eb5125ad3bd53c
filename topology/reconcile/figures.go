package reconcile

import (
	"encoding/json"
	"slices"
)

// Figure names one of the counts of a [QueueStatus], as JSON does.
type Figure string

// The figures.
const (
	FigureReady     Figure = "ready"
	FigureUnacked   Figure = "unacked"
	FigureRetrying  Figure = "retrying"
	FigureDead      Figure = "dead"
	FigureConsumers Figure = "consumers"
)

func (s *QueueStatus) field(f Figure) *int {
	switch f {
	case FigureReady:
		return &s.Ready
	case FigureUnacked:
		return &s.Unacked
	case FigureRetrying:
		return &s.Retrying
	case FigureDead:
		return &s.Dead
	case FigureConsumers:
		return &s.Consumers
	}
	return nil
}

// Count returns a figure, or nil if the broker did not give it.
func (s QueueStatus) Count(f Figure) *int {
	if slices.Contains(s.Unknown, f) {
		return nil
	}
	return s.field(f)
}

// MarshalJSON writes an unknown figure as null.
func (s QueueStatus) MarshalJSON() ([]byte, error) {
	type fields QueueStatus // which lacks this method
	return json.Marshal(struct {
		fields
		Ready     *int `json:"ready"`
		Unacked   *int `json:"unacked"`
		Retrying  *int `json:"retrying"`
		Dead      *int `json:"dead"`
		Consumers *int `json:"consumers"`
	}{fields(s), s.Count(FigureReady), s.Count(FigureUnacked), s.Count(FigureRetrying), s.Count(FigureDead), s.Count(FigureConsumers)})
}

// add counts n into a figure. One unknown part makes the sum unknown.
func (s *QueueStatus) add(f Figure, n int, unknown bool) {
	*s.field(f) += n
	if at, found := slices.BinarySearch(s.Unknown, f); unknown && !found {
		s.Unknown = slices.Insert(s.Unknown, at, f)
	}
}

// addOwn counts the row's own queue.
func (s *QueueStatus) addOwn(n count) {
	s.Missing = false
	s.add(FigureReady, n.ready, n.readyUnknown)
	s.add(FigureUnacked, n.unacked, n.unknown)
	s.add(FigureConsumers, n.consumers, n.consumersUnknown)
}

// addAll counts all the messages of another queue into a figure.
func (s *QueueStatus) addAll(f Figure, n count) { s.add(f, n.total(), n.unknown) }
