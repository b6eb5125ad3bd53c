package wire

import amqp "github.com/rabbitmq/amqp091-go"

// Returns is how many of a message's returns a quorum queue has counted towards
// its delivery limit. counted is false if the message shows no such count.
//
// Up to RabbitMQ 4.2 that is every return. From 4.3 on it is only rejections and
// lost channels, and a message that was merely handed back has x-acquired-count alone.
func Returns(d *amqp.Delivery) (n int64, counted bool) {
	if n, counted = Int(d.Headers["x-delivery-count"]); !counted {
		_, counted = d.Headers["x-acquired-count"]
	}
	return n, counted
}
