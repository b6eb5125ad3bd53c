package wire

import (
	"cmp"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Identity is how lists, logs and mail name a message.
type Identity struct {
	// Task is the name of the task that the message calls or was published under, or "".
	Task string
	// TaskID is the id of a call in Celery's format, or "".
	TaskID string
	// ID is the TaskID, or else the message id, or "".
	ID string
}

// Identify reads a delivery's identity. Celery puts a task's name and id in
// headers, and sends no message id.
func Identify(d *amqp.Delivery) Identity {
	task := shortText(d.Headers["task"])
	if task == "" {
		return Identity{Task: d.Type, ID: d.MessageId}
	}
	id := shortText(d.Headers["id"])
	return Identity{Task: task, TaskID: id, ID: cmp.Or(id, d.MessageId)}
}

// shortText returns a header's value if that is text which could be a name.
func shortText(value any) (text string) {
	switch v := value.(type) {
	case string:
		text = v
	case []byte:
		text = string(v)
	}
	if len(text) > MaxName {
		return ""
	}
	return text
}
