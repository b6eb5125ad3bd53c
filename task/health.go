package task

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// backgroundHealth names what should run beside the worker's consumer, and does not.
// Call it only while the worker runs.
func (w *Worker) backgroundHealth() error {
	problems := []error{w.replies.Health(), unlessForbidden(w.casualties.Health()), unlessForbidden(w.telemetry.sender.Health())}
	if w.control != nil {
		problems = append(problems, unlessForbidden(w.control.Health()))
	}
	return errors.Join(problems...)
}

// unlessForbidden drops the error of a feature that the broker user has no permission
// for. That is how an operator turns the feature off, and it is logged.
func unlessForbidden(err error) error {
	if broker.HasCode(err, amqp.AccessRefused) {
		return nil
	}
	return err
}
