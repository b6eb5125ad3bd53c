// Package routing_test holds the offline model to what a real broker does.
package routing_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

var seeds = flag.Int("seeds", 12, "how many random topologies to try")

const (
	exchangeCount = 6
	queueCount    = 6
	messageCount  = 200
)

type object = map[string]any

// generator draws from small sets, so that keys and patterns often meet.
type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) exchange() string { return "x/é " + strconv.Itoa(g.IntN(exchangeCount)) }

func queueName(i int) string { return "q" + strconv.Itoa(i) }

func (g generator) words(choices ...string) string {
	words := make([]string, g.IntN(4))
	for i := range words {
		words[i] = pick(g, choices...)
	}
	return strings.Join(words, ".")
}

func (g generator) key() string { return g.words("a", "a", "b", "b", "", "A", "*", "#", "a*") }

func (g generator) pattern() string {
	for {
		// RabbitMQ 4.3.5 refuses a third #.
		if p := g.words("a", "a", "b", "b", "", "*", "*", "#", "#", "a*"); strings.Count(p, "#") < 3 {
			return p
		}
	}
}

func (g generator) headers() object {
	headers := object{}
	for range g.IntN(3) {
		headers[pick(g, "h", "i", "H", "x-h")] = pick[any](g, 1, 1, "1", true, 1.5, "", []any{"a", 1})
	}
	return headers
}

func (g generator) bindings(most int) []object {
	bindings := make([]object, g.IntN(most+1))
	for i := range bindings {
		bindings[i] = object{
			"exchange": g.exchange(), "keys": g.pattern(), "headers": g.headers(),
			"match": pick(g, "unset", "all", "any", "all-with-x", "any-with-x"),
		}
	}
	return bindings
}

// file returns a topology as JSON, which is also YAML.
func (g generator) file() ([]byte, error) {
	exchanges, queues := object{}, object{}
	for i := range exchangeCount {
		e := object{"type": pick(g, "topic", "topic", "topic", "direct", "headers", "headers", "fanout"), "bindings": g.bindings(2)}
		if g.IntN(3) == 0 {
			e["alternate"] = pick(g, g.exchange(), g.exchange(), "missing")
		}
		exchanges["x/é "+strconv.Itoa(i)] = e
	}
	for i := range queueCount {
		queues[queueName(i)] = object{"type": "classic", "dead_letter": "none", "bindings": g.bindings(5)}
	}
	routes := []object{
		{"task": "a." + g.pattern(), "exchange": g.exchange()},
		{"task": "*.b", "queue": queueName(g.IntN(queueCount))},
		{"task": "b.#", "exchange": g.exchange(), "key": g.key()},
	}
	return json.Marshal(object{"exchanges": exchanges, "queues": queues, "routes": routes})
}

type message struct {
	exchange, key string
	headers       object
}

func (g generator) message(topo *topology.Topology) message {
	m := message{g.exchange(), g.key(), g.headers()}
	if exchange, key, ok := topo.Router().Resolve(m.key); ok && g.IntN(2) == 0 {
		m.exchange, m.key = exchange, key
	}
	if g.IntN(20) == 0 {
		m.exchange, m.key = "", queueName(g.IntN(queueCount+1))
	}
	if g.IntN(5) == 0 {
		m.headers[pick(g, "CC", "BCC")] = []any{g.key(), queueName(g.IntN(queueCount))}
	}
	return m
}

func TestRandomTopologiesRouteAsTheBrokerDoes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			g := generator{rand.New(rand.NewPCG(seed, 0))}
			file := must(g.file())(t)
			topo := must(topology.Parse("random.json", file))(t)
			messages := make([]message, messageCount)
			for i := range messages {
				messages[i] = g.message(topo)
			}
			copies := 0
			for i, got := range deliver(t, topo, messages) {
				m := messages[i]
				if want := topo.Router().AppendQueues(nil, m.exchange, m.key, m.headers); !slices.Equal(got, want) {
					t.Fatalf("%#v reached %v, and the model says %v, in\n%s", m, got, want, file)
				}
				copies += len(got)
			}
			if copies == 0 {
				t.Error("no message reached a queue, so nothing was compared")
			}
		})
	}
}

// deliver publishes the messages, and returns the queues that each one reached.
func deliver(t *testing.T, topo *topology.Topology, messages []message) [][]string {
	ch := channel(t, dial(t, brokertest.New(t, topo)))
	publish := func(exchange, key string, p amqp.Publishing) {
		if err := ch.PublishWithContext(t.Context(), exchange, key, false, false, p); err != nil {
			t.Fatal(err)
		}
	}
	for i, m := range messages {
		publish(m.exchange, m.key, amqp.Publishing{Headers: must(wire.Table(m.headers))(t), MessageId: strconv.Itoa(i)})
	}
	reached := make([][]string, len(messages))
	for _, q := range topo.Queues {
		publish("", q.Name, amqp.Publishing{Type: "last"}) // one channel keeps its order
		for d := range must(ch.Consume(q.Name, "", true, false, false, false, nil))(t) {
			if d.Type == "last" {
				break
			}
			i := must(strconv.Atoi(d.MessageId))(t)
			reached[i] = append(reached[i], q.Name)
		}
	}
	return reached
}

func dial(t *testing.T, vhost *brokertest.VHost) *amqp.Connection {
	conn := must(amqp.Dial(vhost.URL))(t)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func channel(t *testing.T, conn *amqp.Connection) *amqp.Channel { return must(conn.Channel())(t) }

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}
