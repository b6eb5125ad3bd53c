package main

import (
	"bytes"
	"context"
	"net"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// publishRecorded finds the broker's own limit for one ordered stream. It
// publishes one message, and then writes the bytes of that to the socket again
// and again, so that the client does next to no work.
func (j *job) publishRecorded(context.Context) error {
	var conn recordingConn
	ch, err := j.channel(amqp.Config{Dial: conn.dial})
	if err != nil {
		return err
	}
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, j.depth()))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	conn.take()
	if err := ch.Publish(workExchange, workKey, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: j.body}); err != nil {
		return err
	}
	frames := conn.take()
	run := bytes.Repeat(frames, j.depth())

	return j.Time(j.count, func() error {
		for sent, confirmed := 1, 0; confirmed < j.count; confirmed++ {
			if free := min(confirmed+j.depth(), j.count) - sent; free > 0 && len(confirms) == 0 {
				if _, err := conn.Conn.Write(run[:free*len(frames)]); err != nil {
					return err
				}
				sent += free
			}
			if !(<-confirms).Ack {
				return errNacked
			}
		}
		return nil
	})
}

// A recordingConn keeps a copy of what is written to it.
type recordingConn struct {
	net.Conn
	mu      sync.Mutex
	written []byte
}

func (c *recordingConn) dial(network, addr string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, addr)
	return c, err
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written = append(c.written, p...)
	return c.Conn.Write(p)
}

// take returns what was written since the last call.
func (c *recordingConn) take() (written []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	written, c.written = c.written, nil
	return written
}
