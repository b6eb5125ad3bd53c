package reconcile

import (
	"cmp"
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// blockPoll spaces out the looks at a connection that the broker may block.
const blockPoll = 10 * time.Millisecond

var errAlarm = errors.New("the broker has a memory or disk alarm, and blocked publishers may have messages on the way")

// checkAlarms returns errAlarm if the broker blocks publishers.
func (r *Reconciler) checkAlarms(ctx context.Context) error {
	alarmed, err := r.api.Alarmed(ctx)
	if errors.Is(err, ErrDenied) { // a broker may keep its health checks for higher tags
		alarmed, err = r.blocksPublishers(ctx)
	}
	if alarmed {
		return errAlarm
	}
	return err
}

// blocksPublishers sends a message that reaches no queue, on a connection of its
// own. The broker either answers, if only with a refusal, or blocks the connection.
func (r *Reconciler) blocksPublishers(ctx context.Context) (bool, error) {
	conn, err := r.dialer.Dial(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	defer conn.AbortOn(ctx)()
	ch, err := conn.Channel()
	if err != nil {
		return false, err
	}
	if err := ch.Confirm(false); err != nil {
		return false, err
	}
	// The second message is read only if the first did not block the connection.
	for range 2 {
		answer, err := ch.PublishWithDeferredConfirm("", scaffoldName(trial, "alarm"), false, false, amqp.Publishing{})
		for answered := err != nil; !answered && conn.Blocked() == ""; {
			select {
			case <-answer.Done():
				answered = true
			default:
				broker.Sleep(ctx, blockPoll)
			}
		}
	}
	return conn.Blocked() != "", cmp.Or(ctx.Err(), conn.Err())
}
