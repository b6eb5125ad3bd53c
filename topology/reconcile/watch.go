package reconcile

import (
	"context"
	"log/slog"
	"sync"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/topology"
)

// Watch is a Reconciler for a caller that reads the broker again and again. It
// keeps one AMQP connection between its reads, and opens another if that one is
// lost. It is safe for concurrent use.
type Watch struct{ r *Reconciler }

// Watch returns a Watch on r's vhost, which the caller must close. It connects
// on first use.
func (r *Reconciler) Watch() *Watch {
	own := *r
	own.kept = &keptConn{}
	own.log = slog.New(slog.DiscardHandler) // a warning would come again with every read
	return &Watch{r: &own}
}

// Status is [Reconciler.Status] for the given topology, which may be nil and may
// differ from call to call. The vhost stays the Reconciler's.
func (w *Watch) Status(ctx context.Context, topo *topology.Topology) ([]QueueStatus, error) {
	r := *w.r
	r.topo = topo
	return r.Status(ctx)
}

// Read is [Reconciler.Read].
func (w *Watch) Read(ctx context.Context) (*Live, error) { return w.r.Read(ctx) }

// Traffic is the messages per second that enter and leave a queue.
type Traffic struct {
	// In counts messages that were published to the queue.
	In float64 `json:"in"`
	// Out counts acknowledgements, and deliveries that need none.
	Out float64 `json:"out"`
}

// Traffic returns the broker's own rates, which are some seconds old, by queue
// name. It leaves out a queue for which the broker has collected none.
func (w *Watch) Traffic(ctx context.Context) (map[string]Traffic, error) {
	queues, err := w.r.api.Rates(ctx, w.r.vhost)
	traffic := make(map[string]Traffic, len(queues))
	for _, q := range queues {
		if s := q.Stats; s != nil {
			traffic[q.Name] = Traffic{In: s.Publish.Rate, Out: s.Ack.Rate + s.DeliverNoAck.Rate + s.GetNoAck.Rate}
		}
	}
	return traffic, err
}

// Close closes the connection. No call may be running.
func (w *Watch) Close() { w.r.kept.close() }

type keptConn struct {
	mu   sync.Mutex
	conn *broker.Conn
}

func (k *keptConn) close() {
	if k.conn != nil {
		k.conn.Close()
	}
}

// borrow returns a connection for reading, to be used until release is called.
func (r *Reconciler) borrow(ctx context.Context) (conn *broker.Conn, release func(), err error) {
	if r.kept == nil {
		conn, err = r.dialer.Dial(ctx)
		return conn, func() { conn.Close() }, err
	}
	r.kept.mu.Lock()
	defer r.kept.mu.Unlock()
	if r.kept.conn != nil && r.kept.conn.IsClosed() {
		r.kept.conn.Close()
		r.kept.conn = nil
	}
	if r.kept.conn == nil {
		r.kept.conn, err = r.dialer.Dial(ctx)
	}
	return r.kept.conn, func() {}, err
}
