// Package result keeps what tasks share in Redis: their states and the progress
// of chords, under Celery's keys, and revocations and rate limits, under ours.
package result

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/amqproute/amqproute/task/internal/redisurl"
	"github.com/amqproute/amqproute/task/protocol"
)

// DefaultExpiry is how long a result is kept, as in Celery.
const DefaultExpiry = 24 * time.Hour

const statusPrefix = "celery-task-meta-"

// ErrClosed means that Close was called.
var ErrClosed = errors.New("the result store is closed")

// Config configures a Store. Only URL is required.
type Config struct {
	// URL is a redis://, rediss:// or unix:// URL.
	URL string
	// Expiry is how long a state is kept. The default is DefaultExpiry.
	Expiry time.Duration
}

// Store is safe for concurrent use. Calls that overlap share one round trip.
type Store struct {
	redis   *redis.Client
	address string
	expiry  time.Duration
	calls   chan call
	watches watches

	revocations revocations

	life  context.Context
	end   context.CancelFunc
	loops sync.WaitGroup
}

// New checks the configuration. It connects on first use, and again after an outage.
func New(config Config) (*Store, error) {
	if config.Expiry != 0 && config.Expiry < time.Millisecond {
		return nil, fmt.Errorf("the expiry of results is %s, and must be at least 1ms", config.Expiry)
	}
	client, err := redisurl.NewClient(config.URL)
	if err != nil {
		return nil, err
	}
	s := &Store{
		redis: client, address: client.Options().Addr,
		expiry: cmp.Or(config.Expiry, DefaultExpiry), calls: make(chan call, maxBatch),
	}
	s.revocations.latest.Store(&revokedCopy{})
	s.life, s.end = context.WithCancel(context.Background())
	s.loops.Go(s.pipeline)
	return s, nil
}

// Close ends the calls under way and closes the connections.
func (s *Store) Close() error {
	s.end()
	s.watches.close()
	err := s.redis.Close()
	s.loops.Wait()
	if errors.Is(err, redis.ErrClosed) {
		return nil
	}
	return err
}

// Ping reports whether Redis answers.
func (s *Store) Ping(ctx context.Context) error {
	_, err := s.do(ctx, "PING")
	return err
}

// Get returns a task's status. That of an unknown task is Pending.
func (s *Store) Get(ctx context.Context, id string) (protocol.Status, error) {
	all, err := s.GetAll(ctx, []string{id})
	if err != nil {
		return protocol.Status{}, err
	}
	return all[0], nil
}

// GetAll is Get for several tasks.
func (s *Store) GetAll(ctx context.Context, ids []string) ([]protocol.Status, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	args := append(make([]any, 0, 1+len(ids)), "MGET")
	for _, id := range ids {
		args = append(args, statusPrefix+id)
	}
	reply, err := s.do(ctx, args...)
	if err != nil {
		return nil, err
	}
	values, err := reply.Slice()
	all := make([]protocol.Status, len(values))
	for i, value := range values {
		all[i] = protocol.Status{State: protocol.Pending, Result: protocol.Value("null")}
		if text, ok := value.(string); ok {
			if all[i], err = protocol.DecodeStatus([]byte(text)); err != nil {
				return nil, fmt.Errorf("task %s: %w", ids[i], err)
			}
		}
		all[i].ID = ids[i]
	}
	return all, err
}

// Waiting callers listen on a channel named like the key.
const setScript = `
if string.find(redis.call('GETRANGE', KEYS[1], 0, 31), '^{"status": ?"SUCCESS"') then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return redis.call('PUBLISH', KEYS[1], ARGV[1])`

// Set stores a status and wakes those who wait for it. As in Celery, nothing replaces a success.
func (s *Store) Set(ctx context.Context, status *protocol.Status) error {
	data, err := status.Encode()
	if err == nil {
		_, err = s.do(ctx, "EVAL", setScript, 1, statusPrefix+status.ID, data, s.expiry.Milliseconds())
	}
	return err
}

// Forget removes a task's status.
func (s *Store) Forget(ctx context.Context, id string) error {
	_, err := s.do(ctx, "DEL", statusPrefix+id)
	return err
}
