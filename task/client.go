package task

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/result"
	"github.com/amqproute/amqproute/topology"
)

// Values of Config.Results, besides a Redis URL.
const (
	// ResultsByReply has workers send each result to a queue of the caller's.
	ResultsByReply = "rpc://"
	// ResultsDisabled is for a client that never reads a result, or a worker that never gives one.
	ResultsDisabled = "disabled"
)

// Config configures a Client. URL and Topology are required.
type Config struct {
	// URL is an amqp:// or amqps:// URL, or several of one cluster with commas between them.
	URL string
	// Topology gives the routes, retries and delays. It must be applied to the broker.
	Topology *topology.Topology
	// Results is a Redis URL, ResultsByReply (the default) or ResultsDisabled.
	// Chords, results by id, lasting revocations and shared rate limits need Redis.
	Results string
	// ResultExpiry is how long a result is kept. The default is a day.
	ResultExpiry time.Duration
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Name is shown in the broker's connection list. The default names the program and host.
	Name string
	// Logger reports failures and lost connections. The default is slog.Default.
	Logger *slog.Logger
	// Events has a client send the event task-sent, and a worker the events about
	// its tasks from the start. A dashboard turns on those of workers by itself.
	Events bool
	// PublishHooks see the message of every task that is sent.
	PublishHooks []publisher.Hook
	// Observers see the stages of tasks, in this order.
	Observers []Observer
}

// link is the configuration of one of the further connections.
func (c *Config) link(role string) control.Config {
	return control.Config{URL: c.URL, VHost: c.Topology.VHost, TLS: c.TLS, Name: c.connectionName(role), Logger: c.Logger}
}

func (c *Config) dialer(role string) (*broker.Dialer, error) {
	return broker.NewDialer(broker.Options(c.link(role)))
}

func (c *Config) connectionName(role string) string {
	if c.Name == "" {
		return broker.DefaultName(role)
	}
	return c.Name + " (" + role + ")"
}

// check fills in the defaults.
func (c *Config) check() error {
	c.Results, c.ResultExpiry = cmp.Or(c.Results, ResultsByReply), cmp.Or(c.ResultExpiry, result.DefaultExpiry)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Observers = guarded(c.Observers, c.Logger)
	switch {
	case c.Topology == nil:
		return errors.New("Config.Topology is nil: tasks take their routes from it, so load it with topology.Load")
	case c.ResultExpiry < time.Second:
		return fmt.Errorf("Config.ResultExpiry is %s, and must be at least a second", c.ResultExpiry)
	}
	return nil
}

// Client sends tasks and reads their results. It is safe for concurrent use,
// and one is enough for a process.
type Client struct {
	publisher  *publisher.Publisher
	topology   atomic.Pointer[topology.Topology]
	observers  observers
	control    *control.Client
	stopEvents func()
	store      *result.Store // nil without Redis
	replies    *replies      // nil if results are disabled

	censuses chan map[string]census // by queue; one slot, empty while somebody has it
}

// NewClient connects, and fails if the broker or Redis cannot be reached. ctx
// bounds only that: later outages are retried until Close.
func NewClient(ctx context.Context, config Config) (_ *Client, err error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	c := &Client{observers: config.Observers, censuses: make(chan map[string]census, 1)}
	c.censuses <- map[string]census{}
	c.topology.Store(config.Topology)
	if c.control, err = control.NewClient(config.link("control")); err != nil {
		return nil, err
	}
	var loops []func(context.Context)
	if config.Events {
		t, err := newTelemetry(&config, processName(), nil)
		if err != nil {
			return nil, err
		}
		c.observers, loops = append(c.observers, t.observe), append(loops, t.sender.Run)
	}
	switch config.Results {
	case ResultsDisabled:
	case ResultsByReply:
		c.replies = newReplies(config, nil)
	default:
		if c.store, err = result.New(result.Config{URL: config.Results, Expiry: config.ResultExpiry}); err != nil {
			return nil, err
		}
		c.replies, err = newReplies(config, c.store), c.store.Ping(ctx)
	}
	if err == nil {
		c.publisher, err = publisher.New(ctx, publisher.Config{
			URL: config.URL, Topology: config.Topology, TLS: config.TLS, Name: config.Name, Logger: config.Logger, Hooks: config.PublishHooks,
		})
	}
	if err != nil {
		return nil, errors.Join(err, c.closeResults(ctx))
	}
	c.stopEvents = background(ctx, loops...)
	return c, nil
}

// Send is Definition.Delay for a task that is known only by its name. Since
// the task's settings are unknown, KeepResult is the default unless results are disabled.
func (c *Client) Send(ctx context.Context, name string, args []any, kwargs map[string]any, opts ...Option) (*Result[protocol.Value], error) {
	a := protocol.Arguments{Args: make([]protocol.Value, len(args)), Kwargs: make(map[string]protocol.Value, len(kwargs))}
	var err error
	for i, arg := range args {
		if a.Args[i], err = protocol.Marshal(arg); err != nil {
			return nil, fmt.Errorf("task %q: cannot encode argument %d: %w", name, i+1, err)
		}
	}
	for key, arg := range kwargs {
		if a.Kwargs[key], err = protocol.Marshal(arg); err != nil {
			return nil, fmt.Errorf("task %q: cannot encode argument %q: %w", name, key, err)
		}
	}
	if c.replies != nil {
		opts = append([]Option{KeepResult()}, opts...)
	}
	return Define[protocol.Arguments, protocol.Value](name).Delay(ctx, c, a, opts...)
}

// SetTopology switches to another topology, which must already be applied to
// the broker. If it names another vhost, the old one stays.
func (c *Client) SetTopology(topo *topology.Topology) error {
	if err := c.publisher.SetTopology(topo); err != nil {
		return err
	}
	c.topology.Store(topo)
	return nil
}

// longestWait is how long a task can wait in the broker, which what Redis holds for it must outlast.
func (c *Client) longestWait() time.Duration { return c.topology.Load().MaxDelay }

// Health is nil while tasks can be sent and their replies received. It does not block.
func (c *Client) Health() error {
	if c.replies == nil {
		return c.publisher.Health()
	}
	return errors.Join(c.publisher.Health(), c.replies.health())
}

// Close waits for the tasks that are on their way, as publisher.Publisher.Close
// does. Results that are still awaited fail. Even if ctx is over, it takes up to
// two seconds to delete the client's reply queue.
func (c *Client) Close(ctx context.Context) error {
	defer c.control.Close()
	defer c.stopEvents()
	return errors.Join(c.publisher.Close(ctx), c.closeResults(ctx))
}

func (c *Client) closeResults(ctx context.Context) error {
	if c.replies != nil {
		c.replies.close(ctx)
	}
	if c.store != nil {
		return c.store.Close()
	}
	return nil
}
