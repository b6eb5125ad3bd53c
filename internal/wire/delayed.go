package wire

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/delayheader"
)

// InspectDelayed explains a message that came out of the delay ladder with nowhere to go.
func InspectDelayed(d *amqp.Delivery) History {
	lastLevel, _ := d.Headers["x-last-death-queue"].(string)
	history := Inspect(d, lastLevel)
	history.Reason = ReasonUndeliverable
	if exchange, ok := d.Headers[delayheader.Exchange].(string); ok {
		history.Error = fmt.Sprintf("its queue or its binding to exchange %q was gone when its delay ended", exchange)
	} else {
		history.Error = "its queue was gone when its delay ended: " + cmp.Or(strings.Join(DelayedFor(d), ", "), "it names none")
	}
	return history
}

// DelayedFor returns the queues that a delayed message names, if it is not for
// an exchange. A very long name may come back as its hash.
func DelayedFor(d *amqp.Delivery) (queues []string) {
	if queue, ok := d.Headers[delayheader.Queue].(string); ok {
		return []string{queue}
	}
	for name := range d.Headers {
		if queue, ok := strings.CutPrefix(name, delayheader.ToPrefix); ok {
			queues = append(queues, queue)
		}
	}
	slices.Sort(queues)
	return queues
}
