package move

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// givesUpAfter is a little less than the 250 ms for which the broker waits for a quorum queue's counts.
const givesUpAfter = 200 * time.Millisecond

// ErrNoAnswer means that Inspect has given up.
var ErrNoAnswer = errors.New("the queue does not answer: the broker is overloaded, or the queue has no leader")

// Inspect returns a queue's ready messages and consumers. The broker reports a
// quorum queue that is slow to answer as empty and unused, so Inspect asks again
// when that answer took longer than the trip to the broker explains.
func Inspect(channel *amqp.Channel, name string) (amqp.Queue, error) {
	for began := time.Now(); time.Since(began) < stallAfter; {
		asked := time.Now()
		queue, err := channel.QueueDeclarePassive(name, false, false, false, false, nil)
		answered := time.Now()
		if err != nil || queue.Messages+queue.Consumers > 0 || answered.Sub(asked) < givesUpAfter {
			return queue, err
		}
		// This changes nothing, and is answered without asking any queue.
		if err := channel.Flow(true); err != nil || answered.Sub(asked)-time.Since(answered) < givesUpAfter {
			return queue, err
		}
	}
	return amqp.Queue{}, ErrNoAnswer
}
