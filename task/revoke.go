package task

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
)

// Why a task is in the state Revoked. Python callers see the same words.
var (
	errRevoked    = raise(ErrRevoked, "revoked")
	errTerminated = raise(ErrRevoked, "terminated")
	errExpired    = raise(ErrRevoked, "expired")
)

// Revoke keeps tasks from starting, or from being tried again. It tells the
// Go and Python workers that are running. With Redis, Go workers that start
// later know it too, and Get returns ErrRevoked at once.
func (c *Client) Revoke(ctx context.Context, ids ...string) error {
	return c.revoke(ctx, ids, control.Revoke)
}

// Terminate is Revoke, and also ends the context of those that are running.
func (c *Client) Terminate(ctx context.Context, ids ...string) error {
	return c.revoke(ctx, ids, control.Terminate)
}

func (c *Client) revoke(ctx context.Context, ids []string, command func(...string) control.Command) error {
	if len(ids) == 0 {
		return nil
	}
	if err := c.remember(ctx, ids); err != nil {
		return err
	}
	known := time.Now().Add(result.RevocationDelay) // to every worker with this Redis
	err := c.control.Send(ctx, command(ids...), control.Target{})
	if c.store == nil {
		return err
	}
	if time.Sleep(time.Until(known)); errors.Is(err, control.ErrNoWorkers) {
		return nil
	}
	return err
}

// revokeAtOnce is how many revocations share a round trip to Redis.
const revokeAtOnce = 256

// remember notes a revocation in Redis, if there is one, and tells those who wait for the tasks.
func (c *Client) remember(ctx context.Context, ids []string) error {
	if c.store == nil {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(revokeAtOnce)
	for _, id := range ids {
		group.Go(func() error {
			if err := c.store.Revoke(ctx, id, c.longestWait()); err != nil {
				return err
			}
			return c.store.Set(ctx, failure(&protocol.Request{ID: id}, protocol.Revoked, errRevoked))
		})
	}
	return group.Wait()
}

// Revoke keeps tasks from starting on this worker and, with Redis, on any Go
// worker. With terminate it also ends the contexts of those running here.
func (w *Worker) Revoke(ctx context.Context, ids []string, terminate bool) error {
	w.revoked.add(ids)
	if terminate {
		sorted := slices.Sorted(slices.Values(ids))
		w.mu.Lock()
		for info, cancel := range w.active {
			if _, named := slices.BinarySearch(sorted, info.ID); named {
				cancel(errTerminated)
			}
		}
		w.mu.Unlock()
	}
	if client := w.runningClient(); client != nil {
		return client.remember(ctx, ids)
	}
	return nil
}

// Revoked lists the ids that were revoked on this worker, the oldest first.
func (w *Worker) Revoked() []string {
	w.revoked.mu.RLock()
	defer w.revoked.mu.RUnlock()
	return slices.Clone(w.revoked.order)
}

// maxRevoked is how many ids a worker keeps in memory, as in Celery.
const maxRevoked = 50_000

type revokedSet struct {
	mu    sync.RWMutex
	ids   map[string]bool
	order []string
}

func (s *revokedSet) add(ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[string]bool{}
	}
	for _, id := range ids {
		if s.ids[id] || len(id) > protocol.MaxName {
			continue
		}
		if s.ids[id], s.order = true, append(s.order, id); len(s.order) > maxRevoked {
			delete(s.ids, s.order[0])
			s.order = s.order[1:]
		}
	}
}

func (s *revokedSet) has(id string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ids[id]
}
