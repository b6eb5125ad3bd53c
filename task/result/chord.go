package result

import (
	"context"
	"encoding/json"
	"time"

	"github.com/amqproute/amqproute/task/protocol"
)

// Under a group's key, Celery keeps the number of members (.s), those added
// later (.t) and the finished ones (.j). The key itself holds its Layout.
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
for i = 1, 4 do redis.call('PEXPIRE', KEYS[i], ARGV[4]) end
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
	reply, err := s.do(ctx, "EVAL", joinScript, 4, key+".j", key+".s", key+".t", key, index, entry, prefix, (s.expiry + extra).Milliseconds())
	if err != nil {
		return nil, err
	}
	entries, err := reply.StringSlice()
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	// A Celery worker that sends a group within a chord overwrites the chord's size with that group's.
	if layout, err := s.layout(ctx, member.GroupID); err != nil {
		return nil, err
	} else if layout != nil && layout.Size() > len(entries) {
		_, err = s.do(ctx, "SET", key+".s", layout.Size(), "XX", "PX", (s.expiry + extra).Milliseconds())
		return nil, err
	}
	members := make([]protocol.Status, len(entries))
	for i, entry := range entries {
		if members[i], err = protocol.DecodeChordEntry([]byte(entry)); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// ChordResults returns the list that a chord's body receives. It follows the chord's layout, if one is saved.
func (s *Store) ChordResults(ctx context.Context, group string, members []protocol.Status) (protocol.Value, error) {
	layout, err := s.layout(ctx, group)
	if err != nil {
		return nil, err
	}
	results, byID := make([]protocol.Value, len(members)), make(map[string]protocol.Value, len(members))
	for i, m := range members {
		results[i], byID[m.ID] = m.Result, m.Result
	}
	if layout == nil {
		return json.Marshal(results)
	}
	return layout.Fill(byID)
}

// EndChord forgets a chord whose body has been sent.
func (s *Store) EndChord(ctx context.Context, group string) error {
	key := groupPrefix + group
	_, err := s.do(ctx, "DEL", key+".j", key+".s", key+".t")
	return err
}
