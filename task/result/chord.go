package result

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/task/protocol"
)

// Under a group's key, Celery keeps the number of members (.s), those added
// later (.t) and the finished ones (.j). The key itself holds a saved group.
const groupPrefix = "celery-taskset-meta-"

// StartChord records how many members a chord waits for. Call it before any of
// them is sent. The chord is kept for the store's expiry plus extra.
func (s *Store) StartChord(ctx context.Context, group string, size int, extra time.Duration) error {
	_, err := s.do(ctx, "SET", groupPrefix+group+".s", size, "PX", (s.expiry + extra).Milliseconds())
	return err
}

// A member replaces its own earlier entry, so a redelivery never counts twice.
const joinScript = `
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], ARGV[1])) do
	if string.sub(entry, 1, #ARGV[3]) == ARGV[3] then redis.call('ZREM', KEYS[1], entry) end
end
redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
for i = 1, 3 do redis.call('PEXPIRE', KEYS[i], ARGV[4]) end
local size = redis.call('GET', KEYS[2])
if not size or redis.call('ZCARD', KEYS[1]) < size + (redis.call('GET', KEYS[3]) or 0) then return {} end
return redis.call('ZRANGE', KEYS[1], 0, -1)`

// JoinChord records a finished member of the chord member.GroupID. Once all
// have finished it returns them in order, and does so again until EndChord.
func (s *Store) JoinChord(ctx context.Context, member *protocol.Status, index int, extra time.Duration) ([]protocol.Status, error) {
	entry, prefix, err := member.ChordEntry()
	if err != nil {
		return nil, err
	}
	key := groupPrefix + member.GroupID
	reply, err := s.do(ctx, "EVAL", joinScript, 3, key+".j", key+".s", key+".t", index, entry, prefix, (s.expiry + extra).Milliseconds())
	if err != nil {
		return nil, err
	}
	entries, err := reply.StringSlice()
	members := make([]protocol.Status, len(entries))
	for i, entry := range entries {
		if members[i], err = protocol.DecodeChordEntry([]byte(entry)); err != nil {
			return nil, err
		}
	}
	return members, err
}

// ChordResults returns the list that a chord's body receives. Where Python
// has saved the group because it nests others, the list nests likewise.
func (s *Store) ChordResults(ctx context.Context, group string, members []protocol.Status) (protocol.Value, error) {
	reply, err := s.do(ctx, "GET", groupPrefix+group)
	if err != nil {
		return nil, err
	}
	results, byID := make([]protocol.Value, len(members)), make(map[string]protocol.Value, len(members))
	for i, m := range members {
		results[i], byID[m.ID] = m.Result, m.Result
	}
	saved, ok := reply.Val().(string)
	if !ok {
		return json.Marshal(results)
	}
	var tree struct{ Result savedNode }
	if err := json.Unmarshal([]byte(saved), &tree); err != nil {
		return nil, fmt.Errorf("cannot read the saved group %s: %w", group, err)
	}
	return json.Marshal(tree.Result.results(byID))
}

// savedNode is [[id, parent], children], where a task has null for children.
type savedNode struct {
	id       string
	children []savedNode
}

func (n *savedNode) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&[]any{&n.id}, &n.children})
}

func (n *savedNode) results(byID map[string]protocol.Value) any {
	if n.children == nil {
		return byID[n.id]
	}
	list := make([]any, len(n.children))
	for i := range n.children {
		list[i] = n.children[i].results(byID)
	}
	return list
}

// EndChord forgets a chord whose body has been sent.
func (s *Store) EndChord(ctx context.Context, group string) error {
	key := groupPrefix + group
	_, err := s.do(ctx, "DEL", key+".j", key+".s", key+".t")
	return err
}
