package consumer

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

// declareTransient brings back a queue that does not outlive its consumers or
// the broker, with its bindings. A durable queue is never declared here: its
// arguments are apply's business.
func declareTransient(channel *amqp.Channel, p *plan) error {
	q := p.queue
	if q.External || q.Durable && !q.AutoDelete {
		return nil
	}
	arguments, err := wire.Table(q.Arguments)
	if err != nil {
		return err
	}
	if _, err := channel.QueueDeclare(q.Name, q.Durable, q.AutoDelete, false, false, arguments); err != nil {
		return err
	}
	for _, b := range p.topology.Objects().Bindings {
		if b.ToExchange || b.Destination != q.Name {
			continue
		}
		if source, ok := p.topology.Exchange(b.Source); ok {
			if err := declareTransientExchange(channel, source); err != nil {
				return err
			}
		}
		if arguments, err = wire.Table(b.Arguments); err != nil {
			return err
		}
		if err := channel.QueueBind(q.Name, b.Key, b.Source, false, arguments); err != nil {
			return err
		}
	}
	return nil
}

func declareTransientExchange(channel *amqp.Channel, x *topology.Exchange) error {
	if x.External || x.Durable && !x.AutoDelete {
		return nil
	}
	arguments, err := wire.Table(x.Arguments)
	if err != nil {
		return err
	}
	if err := channel.ExchangeDeclare(x.Name, string(x.Type), x.Durable, x.AutoDelete, x.Internal, false, arguments); err != nil {
		return err
	}
	for _, b := range x.Bindings {
		if arguments, err = wire.Table(b.Arguments); err != nil {
			return err
		}
		if err := channel.ExchangeBind(x.Name, b.Key, b.Exchange, false, arguments); err != nil {
			return err
		}
	}
	return nil
}
