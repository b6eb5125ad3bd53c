// Package consumer runs handlers on the messages of RabbitMQ queues.
//
// A message is acked only after its handler has succeeded, or after the broker
// has confirmed its copy in a retry queue or the dead queue. Delivery is at
// least once, so a handler must be able to see a message twice.
//
// Each queue has a lane (lane.go) that keeps one session (session.go) open on
// the broker. The session fills the lane's pool (pool.go), whose workers run
// the handler (handle.go, attempt.go) and carry out its result (settle.go).
package consumer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/outbox"
	"github.com/amqproute/amqproute/topology"
)

// ErrAccess comes from Run when the broker refuses the login or the vhost.
var ErrAccess = broker.ErrAccess

var errNotRunning = errors.New("the consumer is not running")

// Config configures a Consumer. Only URL is required.
type Config struct {
	// URL is an amqp:// or amqps:// URL, or several of one cluster with commas between them.
	URL string
	// Topology gives each queue's settings, retry queues and dead queue. Without
	// it a failed message is parked at the queue's dead-letter exchange, if the
	// management API shows one, and is otherwise tried for ever.
	Topology *topology.Topology
	// ManagementURL is where that API is. It is asked only about a queue for which
	// the topology names no place to park. If URL has the usual port, the default
	// is the API's usual port on the same host, and otherwise no API is asked.
	ManagementURL string
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Name is shown in the broker's connection list. The default names the program and host.
	Name string
	// ShutdownTimeout is how long running handlers get once Run's context has
	// ended. The default is 25 seconds.
	ShutdownTimeout time.Duration
	// Limit, if set, makes Run return after this many attempts on each queue.
	// No more messages than that are fetched, except where the prefetch cannot
	// shrink: from a stream, as a single active consumer, and at concurrency 1 from
	// an external queue that has run empty. The surplus goes back.
	Limit int
	// Idle, if set, makes Run return when there was nothing to do for this long.
	Idle time.Duration
	// Logger reports failures and lost connections. The default is slog.Default.
	Logger *slog.Logger
	// Hooks see the outcome of every attempt, in this order.
	Hooks []Hook
}

// Consumer is safe for concurrent use.
type Consumer struct {
	config Config
	log    *slog.Logger
	intake *broker.Dialer
	copies *broker.Dialer
	reader *settingsReader

	mu         sync.Mutex
	topology   *topology.Topology
	middleware []Middleware
	lanes      map[string]*lane
	mistakes   []error // of Handle calls
	engine     *engine // set while Run is consuming
	used       bool
}

// New checks the configuration. It does not connect; Run does.
func New(config Config) (*Consumer, error) {
	if config.ShutdownTimeout < 0 || config.Limit < 0 || config.Idle < 0 {
		return nil, errors.New("ShutdownTimeout, Limit and Idle must not be negative")
	}
	if config.ShutdownTimeout == 0 {
		config.ShutdownTimeout = 25 * time.Second
	}
	options := broker.Options{URL: config.URL, TLS: config.TLS, Name: config.Name, Logger: config.Logger}
	if options.Name == "" {
		options.Name = broker.DefaultName("consumer")
	}
	if config.Topology != nil {
		options.VHost = config.Topology.VHost
	}
	intake, err := broker.NewDialer(options)
	if err != nil {
		return nil, err
	}
	// An alarm blocks a connection that publishes, and acks must go on flowing.
	options.Name += " (retries)"
	copies, err := broker.NewDialer(options)
	if err != nil {
		return nil, err
	}
	reader, err := newSettingsReader(config.ManagementURL, intake.Endpoints(), config.TLS)
	if err != nil {
		return nil, err
	}
	return &Consumer{
		config: config, log: intake.Logger(), intake: intake, copies: copies, reader: reader,
		topology: config.Topology, lanes: map[string]*lane{},
	}, nil
}

// Use wraps the handlers of all queues. The first middleware is the outermost.
// Call it before Run.
func (c *Consumer) Use(middleware ...Middleware) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.middleware = append(c.middleware, middleware...)
}

// Handle sets the handler of a queue. A mistake, such as a queue that the
// topology lacks, is reported by Run. Once Run is under way, use Subscribe.
func (c *Consumer) Handle(queue string, handler Handler, opts ...Option) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := c.add(queue, handler, opts); err != nil {
		c.mistakes = append(c.mistakes, err)
		if c.used {
			c.log.Error("cannot consume", "queue", queue, "error", err)
		}
	}
}

// add is called with mu held.
func (c *Consumer) add(queue string, handler Handler, opts []Option) (*lane, error) {
	if handler == nil {
		return nil, fmt.Errorf("queue %q: the handler is nil", queue)
	}
	if c.lanes[queue] != nil {
		return nil, fmt.Errorf("queue %q already has a handler", queue)
	}
	l := &lane{name: queue, handler: handler, log: c.log.With("queue", queue)}
	l.options.provenStream = new(atomic.Bool)
	l.options.live = &liveSettings{reader: c.reader, queue: queue, log: l.log}
	for _, opt := range opts {
		opt(&l.options)
	}
	p, err := newPlan(c.topology, queue, l.options)
	if err != nil {
		return nil, err
	}
	l.plan.Store(p)
	c.lanes[queue] = l
	if c.engine != nil {
		l.start(c.engine, c.middleware)
	}
	return l, nil
}

// Run consumes until ctx ends. It fails at the start if no node can be
// reached, the login is refused or a queue is missing. From then on it
// recovers from any fault by itself.
//
// When ctx ends, Run stops taking messages, hands back those that no handler
// has started on (last, if order matters), and waits for the handlers. After
// ShutdownTimeout it cancels their contexts and hands their messages back too, at
// no cost in attempts. It returns nil unless a handler ignores even that. Run can
// be called once.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.claim(); err != nil {
		return err
	}
	e, err := c.connect(ctx)
	if err != nil {
		return unlessDone(ctx, err)
	}
	lanes := c.begin(e)
	for _, l := range lanes {
		if err = l.ready(ctx); err != nil {
			break
		}
	}
	if err = unlessDone(ctx, err); err == nil {
		c.wait(ctx)
	}
	c.mu.Lock()
	c.engine = nil
	c.mu.Unlock()
	return errors.Join(err, e.shutDown())
}

func unlessDone(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (c *Consumer) claim() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.used:
		return errors.New("Run was already called: make a new Consumer")
	case len(c.mistakes) > 0:
		return errors.Join(c.mistakes...)
	case len(c.lanes) == 0:
		return errors.New("nothing to consume: call Handle before Run")
	}
	c.used = true
	return nil
}

func (c *Consumer) connect(ctx context.Context) (*engine, error) {
	conn, err := c.intake.Dial(ctx)
	if err != nil {
		return nil, err
	}
	box, err := outbox.Open(ctx, c.copies, outbox.Options{})
	if err != nil {
		conn.Close()
		return nil, err
	}
	return newEngine(ctx, &c.config, c.intake, conn, box), nil
}

func (c *Consumer) begin(e *engine) []*lane {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.engine = e
	for _, l := range c.lanes {
		l.start(e, c.middleware)
	}
	return c.sorted()
}

// sorted is called with mu held.
func (c *Consumer) sorted() []*lane {
	lanes := make([]*lane, 0, len(c.lanes))
	for _, name := range slices.Sorted(maps.Keys(c.lanes)) {
		lanes = append(lanes, c.lanes[name])
	}
	return lanes
}

// running returns the lanes and their engine, or a nil engine outside Run.
func (c *Consumer) running() ([]*lane, *engine) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sorted(), c.engine
}

// wait returns when ctx ends, or when Limit or Idle says that the work is done.
func (c *Consumer) wait(ctx context.Context) {
	if c.config.Limit == 0 && c.config.Idle == 0 {
		<-ctx.Done()
		return
	}
	for broker.Sleep(ctx, 10*time.Millisecond) {
		lanes, _ := c.running()
		if !slices.ContainsFunc(lanes, func(l *lane) bool { return !l.finished(c.config.Idle) }) {
			return
		}
	}
}
