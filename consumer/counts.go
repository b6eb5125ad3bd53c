package consumer

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/move"
)

// RabbitMQ 4.2.6 and 4.3.0 tell a queue's counts only to a user who may configure
// it. The counts only refine the prefetch and the order at a stop, so a lane whose
// user is refused them goes on without.

var errCountsRefused = errors.New("the broker does not tell this user the queue's counts")

// counts asks the queue for its ready messages and consumers. A refusal closes the
// channel, and is returned as errCountsRefused. From then on the queue is taken
// to be empty and to have other consumers, which are the cautious answers.
func (l *lane) counts(channel *amqp.Channel) (amqp.Queue, error) {
	if l.uncounted.Load() {
		return amqp.Queue{Consumers: maxPrefetch}, nil
	}
	queue, err := move.Inspect(channel, l.name)
	if !errors.Is(err, move.ErrNeedsConfigure) {
		return queue, err
	}
	l.uncounted.Store(true)
	l.log.Warn("consuming without the queue's counts; a stop may change the order of the messages that it hands back", "error", err)
	return queue, errCountsRefused
}
