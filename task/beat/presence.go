package beat

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/lock"
	"github.com/amqproute/amqproute/internal/move"
)

// presence shows which schedulers are alive. Each is the only member of a
// lock.Roll that is named after it and expires without it.
type presence struct {
	conn   *broker.Conn
	prefix string
	probe  *amqp.Channel
}

func announce(conn *broker.Conn, name, id string) (*presence, error) {
	p := &presence{conn: conn, prefix: "amqproute." + name + ".alive."}
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	roll, err := lock.OpenRoll(channel, p.prefix+id, time.Minute)
	if err != nil {
		return nil, err
	}
	if err := move.FlushIndex(channel, p.prefix+id+".flush"); err != nil {
		return nil, fmt.Errorf("declare queue %q: %w", p.prefix+id, err)
	}
	return p, roll.Join()
}

func (p *presence) alive(id string) (bool, error) {
	queue, _, err := p.inspect(p.prefix + id)
	if errors.Is(err, move.ErrNoAnswer) { // a queue that never recovers must not stop the schedules
		return false, nil
	}
	return queue.Consumers > 0, err
}

func (p *presence) inspect(name string) (queue amqp.Queue, exists bool, err error) {
	if p.probe == nil || p.probe.IsClosed() {
		if p.probe, err = p.conn.Channel(); err != nil {
			return queue, false, err
		}
	}
	queue, err = move.Inspect(p.probe, name)
	if broker.HasCode(err, amqp.NotFound) {
		p.probe = nil
		return queue, false, nil
	}
	return queue, err == nil, err
}
