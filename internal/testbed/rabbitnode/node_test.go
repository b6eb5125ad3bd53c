package rabbitnode_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

func openChannel(t *testing.T, node *rabbitnode.Node) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(node.URL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}
	return ch
}

func TestRestartKeepsAddressAndData(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{})
	if _, err := openChannel(t, node).QueueDeclare("kept", true, false, false, false, nil); err != nil {
		t.Fatal(err)
	}

	node.Kill()
	if conn, err := amqp.Dial(node.URL()); err == nil {
		conn.Close()
		t.Fatal("the killed node still takes connections")
	}
	if err := node.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := openChannel(t, node).QueueDeclarePassive("kept", true, false, false, false, nil); err != nil {
		t.Errorf("after the restart: %v", err)
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	t.Parallel()
	rabbitnode.Need(t)
	cluster, err := rabbitnode.Start(t.Context(), 1, rabbitnode.Options{Config: "no_such_setting = 1"})
	if err == nil {
		cluster.Stop()
		t.Fatal("a node started with an unknown setting")
	}
	if !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("the error does not name the setting: %v", err)
	}
}
