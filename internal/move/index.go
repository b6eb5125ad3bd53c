package move

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// FlushIndex returns once the quorum queues declared so far would survive a kill
// of the broker. It declares and deletes one more, named scratch.
//
// A node notes each new quorum queue in an index, and keeps the newest entry in
// memory for up to a second. If the node is killed before it has written that
// out, the queue comes back empty and without a leader. The index is written
// when the node next looks another name up, and synced by a timer.
func FlushIndex(channel *amqp.Channel, scratch string) error {
	if _, err := channel.QueueDelete(scratch, false, false, false); err != nil {
		return err
	}
	// It has a member on every node, and expires if this process is killed.
	if _, err := channel.QueueDeclare(scratch, true, false, false, false, amqp.Table{
		"x-queue-type": "quorum", "x-quorum-initial-group-size": int64(255), "x-expires": time.Minute.Milliseconds(),
	}); err != nil {
		return err
	}
	_, err := channel.QueueDelete(scratch, false, false, false)
	return err
}
