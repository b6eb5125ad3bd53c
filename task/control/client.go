package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task/internal/tether"
)

const (
	// defaultWait is how long Celery's own client waits.
	defaultWait = time.Second
	// sendTimeout bounds the talk with the broker, which an alarm would stall for ever.
	sendTimeout  = 10 * time.Second
	replyBacklog = 64 << 20
	maxIdle      = 4
)

var (
	// ErrNoReply means that a command was sent and that no worker, or not every
	// named one, answered in time. A busy worker may still carry it out.
	ErrNoReply = errors.New("no reply")
	// ErrNoWorkers means that no worker is connected to the vhost.
	ErrNoWorkers = errors.New("no worker is listening: check that one runs in this vhost")
)

// Target chooses workers. Its zero value is all of them.
type Target struct {
	// Workers are names, such as "sms@host1". Call returns as soon as each has answered.
	Workers []string
	// Pattern is a glob, such as "sms@*". It cannot be set beside Workers.
	Pattern string
	// Wait is how long Call waits for the next reply. The default is a second.
	Wait time.Duration
}

// Client sends commands. It connects when it is first used, and again after a
// lost connection. It is safe for concurrent use.
type Client struct {
	dialer *broker.Dialer

	// Each call has a connection to itself, so that it can drop it when its context ends.
	mu     sync.Mutex
	idle   []*broker.Conn
	closed bool
}

// NewClient checks the configuration without touching the network.
func NewClient(config Config) (*Client, error) {
	config.Name = cmp.Or(config.Name, broker.DefaultName("control client"))
	dialer, err := broker.NewDialer(broker.Options(config))
	if err != nil {
		return nil, err
	}
	return &Client{dialer: dialer}, nil
}

// Call sends a command and returns the replies, sorted by worker. A worker's
// refusal is in its reply and is no error of the call. With [ErrNoReply] come
// the replies that did arrive.
func (c *Client) Call(ctx context.Context, command Command, to Target) ([]Reply, error) {
	ticket := rand.Text()
	body, err := encode(command, to, ticket)
	if err != nil {
		return nil, err
	}
	var replies []Reply
	err = c.talk(ctx, func(channel *amqp.Channel, sent func()) error {
		inbox := tether.Inbox{Name: ticket + "." + replyExchange, Exchange: replyExchange, Key: ticket, MaxBytes: replyBacklog}
		deliveries, err := inbox.Open(channel)
		if err != nil {
			return err
		}
		if err := publish(ctx, channel, body); err != nil {
			return err
		}
		sent()
		replies, err = collect(deliveries, to)
		return err
	})
	slices.SortStableFunc(replies, func(a, b Reply) int { return cmp.Compare(a.Worker, b.Worker) })
	return replies, err
}

// Send sends a command that asks for no reply, and returns once the broker has it.
func (c *Client) Send(ctx context.Context, command Command, to Target) error {
	body, err := encode(command, to, "")
	if err != nil {
		return err
	}
	return c.talk(ctx, func(channel *amqp.Channel, _ func()) error { return publish(ctx, channel, body) })
}

// Close ends the idle connections. Calls under way finish, and close their own.
func (c *Client) Close() {
	c.mu.Lock()
	idle := c.idle
	c.idle, c.closed = nil, true
	c.mu.Unlock()
	for _, conn := range idle {
		conn.Close()
	}
}

// encode asks for replies if there is a ticket.
func encode(command Command, to Target, ticket string) ([]byte, error) {
	e := envelope{Method: command.Method, Arguments: map[string]any{}, Pattern: to.Pattern, Ticket: ticket}
	maps.Copy(e.Arguments, command.Arguments)
	switch {
	case command.Method == "":
		return nil, errors.New("the command has no method")
	case len(to.Workers) > 0 && to.Pattern != "":
		return nil, errors.New("choose workers by name or by pattern, not both")
	case len(to.Workers) > 0:
		e.Destination = to.Workers
	case to.Pattern != "":
		e.Matcher = "glob"
	}
	if ticket != "" {
		e.ReplyTo = &address{Exchange: replyExchange, Key: ticket}
	}
	return json.Marshal(e)
}

// talk runs use on a new channel. The broker has sendTimeout until use calls sent.
func (c *Client) talk(ctx context.Context, use func(channel *amqp.Channel, sent func()) error) error {
	conn, err := c.take(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := time.AfterFunc(sendTimeout, func() {
		cancel(fmt.Errorf("the broker did not answer within %s: %s", sendTimeout, cmp.Or(conn.Blocked(), "it may be down")))
	})
	defer limit.Stop()
	stop := conn.AbortOn(ctx)

	channel, err := conn.Channel()
	if err == nil {
		if err = declareExchanges(channel); err == nil {
			err = use(channel, func() { limit.Stop() })
		}
		limit.Reset(sendTimeout)
		_ = channel.Close()
	}
	if !stop() {
		conn.Close()
		return context.Cause(ctx)
	}
	c.release(conn)
	return err
}

func (c *Client) take(ctx context.Context) (*broker.Conn, error) {
	c.mu.Lock()
	c.idle = slices.DeleteFunc(c.idle, func(conn *broker.Conn) bool { return conn.IsClosed() })
	if last := len(c.idle) - 1; last >= 0 {
		defer c.mu.Unlock()
		conn := c.idle[last]
		c.idle = c.idle[:last]
		return conn, nil
	}
	c.mu.Unlock()
	return c.dialer.Dial(ctx)
}

func (c *Client) release(conn *broker.Conn) {
	c.mu.Lock()
	keep := !c.closed && len(c.idle) < maxIdle
	if keep {
		c.idle = append(c.idle, conn)
	}
	c.mu.Unlock()
	if !keep {
		conn.Close()
	}
}

func publish(ctx context.Context, channel *amqp.Channel, body []byte) error {
	if err := channel.Confirm(false); err != nil {
		return err
	}
	returned := channel.NotifyReturn(make(chan amqp.Return, 1))
	confirmation, err := channel.PublishWithDeferredConfirmWithContext(ctx, commandExchange, "", true, false, message(body))
	if err != nil {
		return err
	}
	if !confirmation.Wait() {
		return errors.New("the broker did not confirm the command, which may or may not have reached the workers")
	}
	if len(returned) > 0 { // a return comes before the confirm
		return ErrNoWorkers
	}
	return nil
}

func message(body []byte) amqp.Publishing {
	return amqp.Publishing{ContentType: "application/json", ContentEncoding: "utf-8", Body: body}
}

// collect gathers replies until each named worker has answered, or none has for a while.
func collect(deliveries <-chan amqp.Delivery, to Target) ([]Reply, error) {
	var replies []Reply
	missing := slices.Clone(to.Workers)
	wait := cmp.Or(to.Wait, defaultWait)
	silence := time.NewTimer(wait)
	defer silence.Stop()
	for len(to.Workers) == 0 || len(missing) > 0 {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return replies, errors.New("lost the connection while waiting for replies")
			}
			var answers map[string]json.RawMessage
			_ = json.Unmarshal(d.Body, &answers) // what names no worker is no reply
			for worker, value := range answers {
				replies = append(replies, Reply{Worker: worker, Value: value})
				missing = slices.DeleteFunc(missing, func(name string) bool { return name == worker })
				silence.Reset(wait)
			}
		case <-silence.C:
			if len(missing) == 0 && len(replies) > 0 {
				return replies, nil
			}
			return replies, fmt.Errorf("%w from %s within %s", ErrNoReply, cmp.Or(strings.Join(missing, ", "), "any worker"), wait)
		}
	}
	return replies, nil
}
