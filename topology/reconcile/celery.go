package reconcile

import (
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology"
)

// celeryObjects is what Celery declares around its task queues. Unlike the
// objects that [topology.Incidental] knows by name, these show by their shape.
type celeryObjects struct {
	exchanges, queues map[string]bool
	// delayed holds each task exchange and key that Celery's delays lead to.
	delayed map[[2]string]bool
}

// findCelery looks for a direct exchange that is bound under its own name to a
// queue of the same name. The default one, celery, serves other queues too.
func findCelery(d *comparison) celeryObjects {
	found := celeryObjects{map[string]bool{}, map[string]bool{}, map[[2]string]bool{}}
	for _, b := range d.live.Objects.Bindings {
		if b.Source == "celery_delayed_delivery" && strings.HasPrefix(b.Key, "#.") {
			found.delayed[[2]string{b.Destination, b.Key}] = true
		}
		if !hasCeleryShape(&b) || d.want.exchanges[b.Source] != nil {
			continue
		}
		if e := d.have.exchanges[b.Source]; e == nil || e.Type != routing.Direct || len(e.Arguments) > 0 {
			continue
		}
		found.exchanges[b.Source] = true
		if q := d.have.queues[b.Destination]; q != nil && queueDifferences(q, &topology.QueueObject{Type: q.Type, Durable: true}) == nil {
			found.queues[q.Name] = true
		}
	}
	return found
}

func hasCeleryShape(b *topology.BindingObject) bool {
	return !b.ToExchange && b.Key == b.Source && len(b.Arguments) == 0 && (b.Source == b.Destination || b.Source == "celery")
}

func (c celeryObjects) made(b *topology.BindingObject) bool {
	return c.exchanges[b.Source] && hasCeleryShape(b) || c.delayed[[2]string{b.Source, b.Key}]
}
