package result

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"
)

// RevocationDelay is how long after Revoke has returned another Store may still
// answer Revoked from its copy. It saves a busy worker a round trip for each task.
const RevocationDelay = 5 * time.Millisecond

const (
	// revokedKey is a sorted set of ids, by when they may be forgotten. Each change replaces revisionKey.
	revokedKey, revisionKey = "amqproute-revoked", "amqproute-revoked-revision"
	// maxCopied is the most ids that are worth copying. With more, it asks again after recopyAfter.
	maxCopied   = 1000
	recopyAfter = time.Second
)

// revocations is a Store's copy of the revoked ids.
type revocations struct {
	latest  atomic.Pointer[revokedCopy]
	asked   atomic.Pointer[time.Time] // by the last caller
	copying atomic.Bool
}

type revokedCopy struct {
	asOf     time.Time // before it was asked for
	revision string
	ids      map[string]bool // nil if there are too many
}

const revokeScript = `
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
local life = math.max(redis.call('PTTL', KEYS[1]), tonumber(ARGV[2]))
redis.call('PEXPIRE', KEYS[1], life)
return redis.call('SET', KEYS[2], ARGV[3], 'PX', life)`

// Revoke notes that a task must not run, for at least the store's expiry plus extra.
func (s *Store) Revoke(ctx context.Context, id string, extra time.Duration) error {
	_, err := s.do(ctx, "EVAL", revokeScript, 2, revokedKey, revisionKey, id, (s.expiry + extra).Milliseconds(), rand.Text())
	return err
}

// Revoked reports whether Revoke was called for the task: see [RevocationDelay].
func (s *Store) Revoked(ctx context.Context, id string) (bool, error) {
	r, now := &s.revocations, time.Now()
	known, previous := r.latest.Load(), r.asked.Swap(&now)
	busy := previous != nil && now.Sub(*previous) < RevocationDelay
	switch {
	case known.ids != nil && now.Sub(known.asOf) < RevocationDelay:
		return known.ids[id], nil
	case busy && (known.ids != nil || now.Sub(known.asOf) > recopyAfter) && r.copying.CompareAndSwap(false, true):
		defer r.copying.Store(false)
		fresh, err := s.copyRevoked(ctx, known)
		if err != nil {
			return false, err
		}
		if r.latest.Store(fresh); fresh.ids != nil {
			return fresh.ids[id], nil
		}
	}
	reply, err := s.do(ctx, "ZSCORE", revokedKey, id)
	return err == nil && reply.Val() != nil, err
}

// It returns nothing if there are too many, and otherwise the revision, with the ids unless that is known.
const copyScript = `
if redis.call('ZCARD', KEYS[1]) > tonumber(ARGV[2]) then return {} end
local revision = redis.call('GET', KEYS[2]) or ''
if revision == ARGV[1] and revision ~= '' then return {revision} end
return {revision, unpack(redis.call('ZRANGE', KEYS[1], 0, -1))}`

func (s *Store) copyRevoked(ctx context.Context, known *revokedCopy) (*revokedCopy, error) {
	fresh := &revokedCopy{asOf: time.Now()}
	reply, err := s.do(ctx, "EVAL", copyScript, 2, revokedKey, revisionKey, known.revision, maxCopied)
	if err != nil {
		return nil, err
	}
	list, err := reply.StringSlice()
	if len(list) == 0 {
		return fresh, err
	}
	if fresh.revision, fresh.ids = list[0], known.ids; fresh.revision == "" || fresh.revision != known.revision {
		fresh.ids = make(map[string]bool, len(list)-1)
		for _, id := range list[1:] {
			fresh.ids[id] = true
		}
	}
	return fresh, nil
}
