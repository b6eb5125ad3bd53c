package brokertest_test

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/topology"
)

func parse(t *testing.T, text string) *topology.Topology {
	t.Helper()
	topo, err := topology.Parse("topology.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return topo
}

func hasQueue(t *testing.T, vhost *brokertest.VHost, name string) bool {
	t.Helper()
	conn, err := amqp.Dial(vhost.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}
	_, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
	return err == nil
}

func TestEachCallGetsItsOwnVHost(t *testing.T) {
	t.Parallel()
	applied := brokertest.New(t, parse(t, "version: 1\nqueues: {sms: {}}"))
	empty := brokertest.New(t, nil)
	if !hasQueue(t, applied, "sms") || !hasQueue(t, applied, "sms.dead") {
		t.Error("the topology was not applied")
	}
	if hasQueue(t, empty, "sms") {
		t.Error("the second vhost holds the first one's queue")
	}
}

func TestTopologyThatNamesAVHostIsMoved(t *testing.T) {
	t.Parallel()
	topo := parse(t, "version: 1\nvhost: production\nqueues: {sms: {}}")
	vhost := brokertest.New(t, topo)
	if vhost.Topology.VHost != vhost.Name || !hasQueue(t, vhost, "sms") {
		t.Errorf("the topology names %q and was not applied to %q", vhost.Topology.VHost, vhost.Name)
	}
	if topo.VHost != "production" {
		t.Errorf("the caller's topology now names %q", topo.VHost)
	}
}

func TestVHostIsDeletedAfterTheTest(t *testing.T) {
	t.Parallel()
	api, err := management.New(management.Options{URL: brokertest.New(t, nil).ManagementURL})
	if err != nil {
		t.Fatal(err)
	}
	defer api.Close()

	var name string
	t.Run("any name: 100% / naïve #1", func(t *testing.T) {
		name = brokertest.New(t, nil).Name
		if _, err := api.Queues(t.Context(), name); err != nil {
			t.Fatal(err)
		}
	})
	if _, err := api.Queues(t.Context(), name); !errors.Is(err, management.ErrNotFound) {
		t.Errorf("listing the queues of %s: %v, want not found", name, err)
	}
}
