package broker

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// closeGrace is how long Close waits for the broker to say goodbye.
const closeGrace = 2 * time.Second

// Conn is one connection. It does not recover: when Done closes, dial again.
type Conn struct {
	*amqp.Connection
	Endpoint Endpoint

	socket  *socket
	blocked atomic.Pointer[string]
	done    chan struct{}
	err     error // set before done closes
}

func newConn(connection *amqp.Connection, sock *socket, e Endpoint) *Conn {
	c := &Conn{Connection: connection, Endpoint: e, socket: sock, done: make(chan struct{})}
	go c.watch(connection.NotifyClose(make(chan *amqp.Error, 1)), connection.NotifyBlocked(make(chan amqp.Blocking, 8)))
	return c
}

// watch follows alarms until the connection ends. It then closes the socket,
// because the library's own shutdown waits for any write that is stuck on it.
func (c *Conn) watch(closed <-chan *amqp.Error, alarms <-chan amqp.Blocking) {
	defer close(c.done)
	for {
		select {
		case alarm, ok := <-alarms:
			switch {
			case !ok:
				alarms = nil
			case alarm.Active:
				c.blocked.Store(&alarm.Reason)
			default:
				c.blocked.Store(nil)
			}
		case reason := <-closed:
			c.err = amqp.ErrClosed
			if reason != nil {
				c.err = reason
			}
			c.Abort()
			return
		}
	}
}

// Done closes when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err is why the connection ended, or nil while it is open.
func (c *Conn) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// Blocked is the broker's reason for not reading from this connection, or "".
func (c *Conn) Blocked() string {
	if reason := c.blocked.Load(); reason != nil {
		return *reason
	}
	return ""
}

// Silence is how long ago the broker last sent anything.
func (c *Conn) Silence() time.Duration { return c.socket.silence() }

// Batch runs write and sends all that it wrote in as few system calls as
// possible. write must not wait for an answer. Batch blocks while the broker
// is not reading, but holds no lock of the library meanwhile.
func (c *Conn) Batch(write func()) {
	c.socket.cork()
	write()
	c.socket.uncork()
}

// Abort drops the socket, which releases every call that waits on it.
func (c *Conn) Abort() { _ = c.socket.Close() }

// AbortOn drops the socket if ctx ends before stop is called. It is how a
// broker call, which takes no context, is made to honour one.
func (c *Conn) AbortOn(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, c.Abort)
}

// Close says goodbye, and drops the socket if the broker does not answer soon.
func (c *Conn) Close() {
	if c.Blocked() == "" {
		timer := time.AfterFunc(closeGrace, c.Abort)
		defer timer.Stop()
		_ = c.Connection.Close()
	}
	c.Abort()
	<-c.done
}

// HasCode reports whether err is the broker's refusal with the given reply code.
func HasCode(err error, code int) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Code == code
}
