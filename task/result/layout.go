package result

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/task/protocol"
)

// Layout says how the results of a chord's members are ordered and nested. It is what Celery calls a saved group.
type Layout struct {
	// ID is that of a task or of a group.
	ID string
	// Members is nil for a task.
	Members []Layout
}

type savedGroup struct {
	Result *Layout `json:"result"`
}

// MarshalJSON writes [[id, parent], members].
func (l *Layout) MarshalJSON() ([]byte, error) {
	return json.Marshal([]any{[]any{l.ID, nil}, l.Members})
}

// UnmarshalJSON is the reverse of MarshalJSON.
func (l *Layout) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&[]any{&l.ID}, &l.Members})
}

// Size returns the number of tasks.
func (l *Layout) Size() int {
	if l.Members == nil {
		return 1
	}
	size := 0
	for i := range l.Members {
		size += l.Members[i].Size()
	}
	return size
}

// Fill returns the lists of the layout with the result of each task in its place.
func (l *Layout) Fill(byID map[string]protocol.Value) (_ protocol.Value, err error) {
	if l.Members == nil {
		if value, ok := byID[l.ID]; ok {
			return value, nil
		}
		return nil, fmt.Errorf("task %s is a member of the chord, but others have reported in its place", l.ID)
	}
	list := make([]protocol.Value, len(l.Members))
	for i := range l.Members {
		if list[i], err = l.Members[i].Fill(byID); err != nil {
			return nil, err
		}
	}
	return json.Marshal(list)
}

// SaveLayout records the layout of the chord layout.ID, for Go and Python
// workers. Call it before StartChord. It is kept as long as the chord.
func (s *Store) SaveLayout(ctx context.Context, layout Layout, extra time.Duration) error {
	data, err := json.Marshal(savedGroup{&layout})
	if err == nil {
		_, err = s.do(ctx, "SET", groupPrefix+layout.ID, data, "PX", (s.expiry + extra).Milliseconds())
	}
	return err
}

// layout returns nil if none is saved.
func (s *Store) layout(ctx context.Context, group string) (*Layout, error) {
	reply, err := s.do(ctx, "GET", groupPrefix+group)
	if err != nil {
		return nil, err
	}
	var saved savedGroup
	if text, ok := reply.Val().(string); ok {
		if err := json.Unmarshal([]byte(text), &saved); err != nil {
			return nil, fmt.Errorf("cannot read the saved group %s: %w", group, err)
		}
	}
	return saved.Result, nil
}
