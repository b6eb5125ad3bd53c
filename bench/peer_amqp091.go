package main

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The hand-tuned loops are ceilings, not libraries: they neither reconnect nor
// resend, and their messages carry no id.

// channel opens a connection that lasts for the run, and a channel on it.
func (j *job) channel(config amqp.Config) (*amqp.Channel, error) {
	conn, err := amqp.DialConfig(j.vhost.URL, config)
	if err != nil {
		return nil, err
	}
	j.Cleanup(conn.Close)
	return conn.Channel()
}

// A sender publishes the workload's message as persistent, mandatory and confirmed.
type sender func() (*amqp.DeferredConfirmation, error)

func (j *job) sender(config amqp.Config) (sender, error) {
	ch, err := j.channel(config)
	if err != nil {
		return nil, err
	}
	publishing := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: j.body}
	return func() (*amqp.DeferredConfirmation, error) {
		return ch.PublishWithDeferredConfirm(workExchange, workKey, true, false, publishing)
	}, ch.Confirm(false)
}

var errNacked = errors.New("the broker did not confirm a message")

func (send sender) andWait() error {
	confirmation, err := send()
	if err == nil && !confirmation.Wait() {
		return errNacked
	}
	return err
}

func (j *job) publishPlainFromCallers(context.Context) error {
	send, err := j.sender(amqp.Config{})
	if err != nil {
		return err
	}
	return j.timeCallers(send.andWait)
}

// depth is the number of messages in flight that was fastest, of those from 4 to 16,384.
func (w workload) depth() int {
	if w.size <= 256 {
		return 320
	}
	return min(128, 16<<20/w.size)
}

// publishPipelined keeps that many in flight, over merged writes.
func (j *job) publishPipelined(context.Context) error {
	send, err := j.sender(amqp.Config{Dial: dialMerging})
	if err != nil {
		return err
	}
	ring := make([]*amqp.DeferredConfirmation, j.depth())
	return j.Time(j.count, func() (err error) {
		for i := range j.count + len(ring) {
			slot := &ring[i%len(ring)]
			if *slot != nil && !(*slot).Wait() {
				return errNacked
			}
			if i < j.count {
				if *slot, err = send(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// consumeMultiAck prefetches 1,000 and sends one ack for each 100.
func (j *job) consumeMultiAck(ctx context.Context) error {
	var ch *amqp.Channel
	err := j.Time(j.count, func() (err error) {
		if ch, err = j.channel(amqp.Config{Dial: dialMerging}); err != nil {
			return err
		}
		if err := ch.Qos(1000, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.ConsumeWithContext(ctx, workQueue, "", false, false, false, false, nil)
		for n := 1; n <= j.count && err == nil; n++ {
			d, ok := <-deliveries
			if !ok {
				return errors.New("the deliveries ended early")
			}
			if n%100 == 0 || n == j.count {
				err = d.Ack(true)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return ch.Close()
}

// A mergingConn reads in large pieces, and sends whatever was written during
// one system call with the next.
type mergingConn struct {
	net.Conn
	reader  *bufio.Reader
	flusher sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	err     error
}

func dialMerging(network, addr string) (net.Conn, error) {
	conn, err := net.Dial(network, addr)
	if err != nil {
		return nil, err
	}
	c := &mergingConn{Conn: conn, reader: bufio.NewReaderSize(conn, 64<<10)}
	c.changed.L = &c.mu
	c.flusher.Go(c.flush)
	return c, nil
}

func (c *mergingConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *mergingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > 256<<10 && c.err == nil {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.waiting = append(c.waiting, p...)
	c.changed.Broadcast()
	return len(p), nil
}

func (c *mergingConn) flush() {
	var sending []byte
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil {
		if len(c.waiting) == 0 {
			c.changed.Wait()
			continue
		}
		sending, c.waiting = c.waiting, sending[:0]
		c.changed.Broadcast()
		c.mu.Unlock()
		_, err := c.Conn.Write(sending)
		c.mu.Lock()
		c.err = errors.Join(c.err, err)
	}
	c.changed.Broadcast()
}

func (c *mergingConn) Close() error {
	c.mu.Lock()
	c.err = net.ErrClosed
	c.changed.Broadcast()
	c.mu.Unlock()
	defer c.flusher.Wait()
	return c.Conn.Close()
}
