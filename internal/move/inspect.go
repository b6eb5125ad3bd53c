package move

import (
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// givesUpAfter is a little less than the 250 ms for which the broker waits for a quorum queue's counts.
const givesUpAfter = 200 * time.Millisecond

// ErrNoAnswer means that Inspect has given up.
var ErrNoAnswer = errors.New("the queue does not answer: the broker is overloaded, or the queue has no leader")

// ErrNeedsConfigure means that the user may not ask for a queue's counts.
var ErrNeedsConfigure = errors.New("RabbitMQ 4.2.6 and 4.3.0 count a queue's messages only for a user who may configure it: grant that, or upgrade the broker")

// Inspect returns a queue's ready messages and consumers. The broker reports a
// quorum queue that is slow to answer as empty and unused, so Inspect asks again
// when that answer took longer than the trip to the broker explains.
func Inspect(channel *amqp.Channel, name string) (amqp.Queue, error) {
	for began := time.Now(); time.Since(began) < stallAfter; {
		asked := time.Now()
		queue, err := channel.QueueDeclarePassive(name, false, false, false, false, nil)
		answered := time.Now()
		if broker.HasCode(err, amqp.AccessRefused) && strings.Contains(err.Error(), "configure access") {
			return queue, fmt.Errorf("%w (%w)", err, ErrNeedsConfigure)
		}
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
