package result

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/protocol"
)

const (
	// A watcher reads its tasks again after firstRecheck. The pauses then double up to lastRecheck.
	firstRecheck, lastRecheck = time.Second, 5 * time.Second
	// The subscription is pinged every pingEvery, and replaced if nothing arrives for maxSilence.
	pingEvery, maxSilence = 2 * time.Second, 5 * time.Second
)

// Watch calls see with the status of each task, now and whenever it may have
// changed, until see returns true or ctx ends. Redis pushes the changes, over
// one connection for all watchers. A push can be lost without a sign, so Watch
// also reads the statuses every few seconds. It waits out an outage.
func (s *Store) Watch(ctx context.Context, ids []string, see func(protocol.Status) (done bool)) error {
	var w *watcher
	var recheck *time.Timer
	succeeded := map[string]bool{} // nothing replaces a success, so these need no recheck
	for stale, pause := ids, firstRecheck; ; {
		all, err := s.await(ctx, stale)
		if err != nil || slices.ContainsFunc(all, see) {
			return err
		}
		for _, status := range all {
			if status.State == protocol.Success {
				succeeded[status.ID] = true
			}
		}
		if w == nil { // only now, since a task that has finished needs no subscription
			w, recheck = s.watches.add(s, ids), time.NewTimer(pause)
			defer s.watches.remove(w, ids)
			defer recheck.Stop()
		}
		select {
		case <-w.wake:
			stale = s.watches.take(w)
		case <-recheck.C:
			stale = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return succeeded[id] })
			pause = min(2*pause, lastRecheck)
			recheck.Reset(pause)
		case <-ctx.Done():
			return ctx.Err()
		case <-s.life.Done():
			return ErrClosed
		}
	}
}

// await is GetAll, repeated while Redis is unavailable.
func (s *Store) await(ctx context.Context, ids []string) ([]protocol.Status, error) {
	var backoff broker.Backoff
	for {
		all, err := s.GetAll(ctx, ids)
		if !errors.Is(err, ErrUnavailable) {
			return all, err
		}
		if !backoff.Wait(ctx) {
			return nil, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// watches keeps a subscription for each task that somebody waits for.
type watches struct {
	mu       sync.Mutex
	pubsub   *redis.PubSub // nil until the first watcher
	closed   bool
	watchers map[string][]*watcher
	changed  map[string]struct{} // tasks that gained their first watcher or lost their last
	wake     chan struct{}
}

type watcher struct {
	stale map[string]struct{} // under watches.mu
	wake  chan struct{}
}

// add registers a watcher, for which all is stale at first.
func (ws *watches) add(s *Store, ids []string) *watcher {
	w := &watcher{stale: map[string]struct{}{}, wake: make(chan struct{}, 1)}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.closed {
		return w
	}
	if ws.pubsub == nil {
		ws.watchers, ws.changed, ws.wake = map[string][]*watcher{}, map[string]struct{}{}, make(chan struct{}, 1)
		ws.pubsub = s.redis.Subscribe(s.life)
		s.loops.Go(func() { ws.subscribe(s.life) })
		s.loops.Go(func() { ws.listen(s.life) })
	}
	for _, id := range ids {
		ws.watchers[id] = append(ws.watchers[id], w)
		ws.changed[id], w.stale[id] = struct{}{}, struct{}{}
	}
	broker.Signal(ws.wake)
	broker.Signal(w.wake)
	return w
}

func (ws *watches) remove(w *watcher, ids []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.closed {
		return
	}
	for _, id := range ids {
		if ws.watchers[id] = slices.DeleteFunc(ws.watchers[id], func(other *watcher) bool { return other == w }); len(ws.watchers[id]) == 0 {
			delete(ws.watchers, id)
			ws.changed[id] = struct{}{}
		}
	}
	broker.Signal(ws.wake)
}

// take returns the tasks that a watcher must read again.
func (ws *watches) take(w *watcher) []string {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	defer clear(w.stale)
	return slices.Collect(maps.Keys(w.stale))
}

// subscribe brings the subscriptions in line with the watchers. The client
// remembers them even if a call fails, and renews them when it reconnects.
// It also sends the pings that keep a sound connection from being silent.
func (ws *watches) subscribe(ctx context.Context) {
	ping := time.NewTicker(pingEvery)
	defer ping.Stop()
	for {
		select {
		case <-ws.wake:
		case <-ping.C:
			_ = ws.pubsub.Ping(ctx) // listen notices if no answer comes
			continue
		case <-ctx.Done():
			return
		}
		var wanted, unwanted []string
		ws.mu.Lock()
		for id := range ws.changed {
			if len(ws.watchers[id]) > 0 {
				wanted = append(wanted, statusPrefix+id)
			} else {
				unwanted = append(unwanted, statusPrefix+id)
			}
		}
		clear(ws.changed)
		ws.mu.Unlock()
		if len(wanted) > 0 && ws.pubsub.Subscribe(ctx, wanted...) != nil {
			_ = ws.pubsub.Subscribe(ctx, wanted...) // the reconnect that the failure set off came before they were noted
		}
		if len(unwanted) > 0 {
			_ = ws.pubsub.Unsubscribe(ctx, unwanted...)
		}
	}
}

// listen wakes watchers. A confirmed subscription counts as a change, since
// one may have been missed before it.
func (ws *watches) listen(ctx context.Context) {
	var backoff broker.Backoff
	for ctx.Err() == nil {
		// The client's own health check only writes, which succeeds on a dead link.
		// A read that passes its deadline makes it connect and subscribe again.
		bounded, cancel := context.WithTimeout(ctx, maxSilence)
		event, err := ws.pubsub.Receive(bounded)
		cancel()
		if err != nil {
			backoff.Wait(ctx)
			continue
		}
		backoff = broker.Backoff{}
		var channel string
		switch e := event.(type) {
		case *redis.Message:
			channel = e.Channel
		case *redis.Subscription:
			channel = e.Channel
		default:
			continue
		}
		id := strings.TrimPrefix(channel, statusPrefix)
		ws.mu.Lock()
		for _, w := range ws.watchers[id] {
			w.stale[id] = struct{}{}
			broker.Signal(w.wake)
		}
		ws.mu.Unlock()
	}
}

func (ws *watches) close() {
	ws.mu.Lock()
	ws.closed = true
	pubsub := ws.pubsub
	ws.mu.Unlock()
	if pubsub != nil {
		_ = pubsub.Close()
	}
}
