package lock

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A Roll shows whether any live connection has joined it. It is an empty queue,
// whose consumers are the members. That is a quorum queue, because a look at a
// classic one hangs for as long as a minute when its node has died.
//
// Use a Roll from one goroutine.
type Roll struct {
	channel *amqp.Channel
	queue   string
}

// OpenRoll declares the queue, which expires once it has had no member for unusedFor.
func OpenRoll(channel *amqp.Channel, queue string, unusedFor time.Duration) (*Roll, error) {
	if _, err := channel.QueueDeclare(queue, true, false, false, false,
		amqp.Table{"x-queue-type": "quorum", "x-expires": unusedFor.Milliseconds()}); err != nil {
		return nil, fmt.Errorf("declare queue %q: %w", queue, err)
	}
	return &Roll{channel: channel, queue: queue}, nil
}

// Join makes the channel a member for as long as it is open.
func (r *Roll) Join() error {
	if _, err := r.channel.Consume(r.queue, "", true, false, false, false, nil); err != nil {
		return fmt.Errorf("consume queue %q: %w", r.queue, err)
	}
	return nil
}

// occupied reports whether the roll has a member.
func (r *Roll) occupied() (bool, error) {
	queue, err := r.channel.QueueDeclarePassive(r.queue, true, false, false, false, nil)
	return queue.Consumers > 0, err
}
