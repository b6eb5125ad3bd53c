package reconcile

import "context"

// keepQueuesInUse counts the queues that are to be removed, and keeps each that
// is in use or cannot be shown to be unused, with what it needs. It returns those
// that will not empty by themselves.
func (r *Reconciler) keepQueuesInUse(ctx context.Context, d *comparison) (busy []Change, err error) {
	queues := d.plan.removals(Queue)
	asked := names(queues)
	feeders := d.possibleFeeders(asked)
	for _, c := range queues {
		asked = append(asked, feeders[c.Name]...)
	}
	counts, err := r.countNamed(ctx, asked)
	if err != nil {
		return nil, err
	}
	for _, c := range queues {
		n, fed := counts[c.Name], checkFeeders(feeders[c.Name], counts)
		c.Messages = n.messages()
		switch {
		case n.unknown:
			c.keep("the broker gives no counts for it")
		case n.consumers > 0:
			c.keep("it has consumers")
		case n.total() > 0 && isWaitingQueue(c.queue):
			c.keep("it is still draining")
			continue
		case n.total() > 0:
			c.keep("it holds messages")
		case fed != nil:
			c.keep(fed.Error())
		case n.consumersUnknown && r.applying:
			c.keep("the broker does not say whether it has consumers")
		case n.consumersUnknown:
			c.Note = "whether it has consumers is unknown; apply asks the queue, and keeps it if it has"
			continue
		default:
			continue
		}
		busy = append(busy, *c)
	}
	d.spare(d.plan)
	return busy, nil
}
