package beat

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/move"
)

// presence shows which schedulers are alive. Each consumes an empty queue that
// is named after it and expires without it. It is a quorum queue, because a look
// at a classic one hangs for as long as a minute when its node has died.
type presence struct {
	conn   *broker.Conn
	prefix string
	probe  *amqp.Channel
}

func announce(conn *broker.Conn, name, id string) (*presence, error) {
	p := &presence{conn: conn, prefix: "amqproute." + name + ".alive."}
	channel, err := conn.Channel()
	if err == nil {
		_, err = channel.QueueDeclare(p.prefix+id, true, false, false, false,
			amqp.Table{"x-queue-type": "quorum", "x-expires": time.Minute.Milliseconds()})
	}
	if err == nil {
		err = move.FlushIndex(channel, p.prefix+id+".flush")
	}
	if err == nil {
		_, err = channel.Consume(p.prefix+id, "", true, false, false, false, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("declare queue %q: %w", p.prefix+id, err)
	}
	return p, nil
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
