package consumer

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// detour is the way back into a queue that has no inlet: a private fanout that
// exists only while copies are on their way through it.
type detour struct {
	lane  *lane
	users atomic.Int64
	mu    sync.Mutex
	name  string // empty while there is none
}

// open returns an exchange that leads to the queue alone. Call release, unless
// it is nil, once the copy is settled.
func (t *detour) open(p *plan) (exchange string, release func(), err error) {
	l := t.lane
	if p.queue.HasInlet() {
		return topology.Inlet(l.name), nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.name == "" {
		name := scratchName(l.name, ".requeue."+strings.ToLower(rand.Text()[:12]))
		if err := l.engine.call(l.intake, func(channel *amqp.Channel) error {
			if err := channel.ExchangeDeclare(name, amqp.ExchangeFanout, false, true, false, false, nil); err != nil {
				return err
			}
			return channel.QueueBind(l.name, "", name, false, nil)
		}); err != nil {
			return "", nil, err
		}
		t.name = name
	}
	t.users.Add(1)
	return t.name, func() { t.users.Add(-1) }, nil
}

// tidy deletes the exchange if no copy is using it.
func (t *detour) tidy(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.name != "" && t.users.Load() == 0 && t.lane.engine.deleteExchanges(ctx, t.name) == nil {
		t.name = ""
	}
}

// scratchName names a short-lived exchange after its queue, so that the
// permissions that cover the queue cover it too.
func scratchName(queue, suffix string) string {
	return strings.ToValidUTF8(queue[:min(len(queue), wire.MaxName-len(suffix))], "") + suffix
}
