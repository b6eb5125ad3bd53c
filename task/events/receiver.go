package events

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/internal/tether"
)

const (
	// receiverBacklog is how far a receiver may fall behind before the broker drops its oldest events.
	receiverBacklog  = 64 << 20
	receiverPrefetch = 64
)

// Receiver hears the events of every worker in a vhost, on a queue of its own.
type Receiver struct {
	tether *tether.Tether
	log    *slog.Logger
}

// NewReceiver checks the configuration. It does not connect; Run does.
func NewReceiver(config Config) (*Receiver, error) {
	t, err := tether.New("event receiver", broker.Options(config))
	if err != nil {
		return nil, err
	}
	return &Receiver{tether: t, log: cmp.Or(config.Logger, slog.Default())}, nil
}

// Run calls handle with the events of each message, one call at a time, until
// ctx ends. One worker's events come in the order sent. The slice is reused
// after the call, but copies of its events may be kept.
//
// Run connects and reconnects for ever. Events sent while it is not connected
// are missed, and so are the oldest ones once handle is 64 MiB behind.
func (r *Receiver) Run(ctx context.Context, handle func([]Event)) {
	var d decoder
	complain := rate.Sometimes{Interval: time.Minute}
	r.tether.Hold(ctx, func(ctx context.Context, s *tether.Session) error {
		if err := declareExchange(s.Channel); err != nil {
			return err
		}
		deliveries, err := tether.Inbox{
			Name: exchange + "." + rand.Text(), Exchange: exchange, Key: "#",
			MaxBytes: receiverBacklog, Prefetch: receiverPrefetch,
		}.Open(s.Channel)
		if err != nil {
			return err
		}
		s.Up()
		return tether.Drain(ctx, deliveries, func(message *amqp.Delivery) error {
			events, err := d.decode(message.Body)
			if err != nil {
				complain.Do(func() { r.log.Warn("skipping an event that is not JSON", "error", err) })
			}
			if len(events) > 0 {
				handle(events)
			}
			return nil
		})
	})
}

// Health is nil while events are being received, and otherwise says why not. It does not block.
func (r *Receiver) Health() error { return r.tether.Health() }
