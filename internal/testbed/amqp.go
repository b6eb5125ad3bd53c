package testbed

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Channel opens a confirming channel on a connection that closes when the test ends.
func Channel(t testing.TB, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		t.Fatal(err)
	}
	return ch
}

// Publish sends n persistent messages of seven bytes, which the broker must all confirm.
func Publish(t testing.TB, url, exchange, key string, n int) {
	t.Helper()
	ch := Channel(t, url)
	confirms := make([]*amqp.DeferredConfirmation, n)
	for i := range confirms {
		var err error
		confirms[i], err = ch.PublishWithDeferredConfirm(exchange, key, false, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("payload")})
		if err != nil {
			t.Fatal(err)
		}
	}
	for i, confirm := range confirms {
		if !confirm.Wait() {
			t.Fatalf("the broker refused message %d of %d", i+1, n)
		}
	}
}
