package beat

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// presence shows which schedulers are alive. Each consumes an empty queue that
// is named after it and goes with its connection. An exclusive queue would do,
// but the broker logs an error for every look at one.
type presence struct {
	conn   *broker.Conn
	prefix string
	probe  *amqp.Channel
}

func announce(conn *broker.Conn, name, id string) (*presence, error) {
	p := &presence{conn: conn, prefix: "amqproute." + name + ".alive."}
	channel, err := conn.Channel()
	if err == nil {
		_, err = channel.QueueDeclare(p.prefix+id, true, true, false, false,
			amqp.Table{"x-queue-type": "classic", "x-expires": time.Minute.Milliseconds()})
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
	return queue.Consumers > 0, err
}

func (p *presence) inspect(name string) (queue amqp.Queue, exists bool, err error) {
	if p.probe == nil || p.probe.IsClosed() {
		if p.probe, err = p.conn.Channel(); err != nil {
			return queue, false, err
		}
	}
	queue, err = p.probe.QueueDeclarePassive(name, true, false, false, false, nil)
	if broker.HasCode(err, amqp.NotFound) {
		p.probe = nil
		return queue, false, nil
	}
	return queue, err == nil, err
}
