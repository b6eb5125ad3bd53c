// Package monitor_test runs `amqproute monitor` on a real broker, and uses it
// over HTTP and in Chromium.
package monitor_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const shop = `
version: 1
exchanges:
  tasks: {type: topic}
  broadcast: {type: fanout, bindings: [{exchange: tasks, keys: [cache.flush]}]}
queues:
  sms: {bindings: [{exchange: tasks, keys: ["sms.*"]}], retry: {delays: [50ms]}, concurrency: 2}
  mail: {bindings: [{exchange: tasks, keys: ["mail.#"]}], retry: {delays: [1h]}}
  cache: {bindings: [{exchange: broadcast}], type: classic}
routes:
  - {task: "sms.*", exchange: tasks}
  - {task: "mail.#", exchange: tasks}
  - {task: cache.flush, exchange: tasks}
schedules:
  nightly: {cron: "0 3 * * *", timezone: Europe/Paris, task: mail.digest}
`

// markup would run, and add an element, if a page took it for HTML.
const markup = `"'></pre><img id=injected src=x onerror="window.injected=1"><script>window.injected=1</script>`

// A site is a vhost with a topology applied, and a monitor once it is started.
type site struct {
	*testing.T
	vhost   *brokertest.VHost
	shell   *clitest.Shell
	channel *amqp.Channel
	client  *http.Client
	monitor *clitest.Process
	url     string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newSite applies the file and saves it for the monitor, unless it is empty.
func newSite(t *testing.T, file string) *site {
	t.Parallel()
	var topo *topology.Topology
	if file != "" {
		topo = must(topology.Parse("topology.yaml", []byte(file)))
	}
	s := &site{T: t, vhost: brokertest.New(t, topo), client: &http.Client{Transport: &http.Transport{}}}
	s.shell = clitest.New(t, "AMQPROUTE_URL="+s.vhost.URL, "AMQPROUTE_MANAGEMENT_URL="+s.vhost.ManagementURL)
	if file != "" {
		s.shell.Write("topology.yaml", file)
	}
	conn := must(amqp.Dial(s.vhost.URL))
	t.Cleanup(func() { _ = conn.Close() })
	s.channel = must(conn.Channel())
	s.check(s.channel.Confirm(false))
	return s
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// launch runs the monitor, and waits only until it listens.
func (s *site) launch(args ...string) {
	s.Helper()
	s.monitor = s.shell.Start(append([]string{"monitor", "--listen", "127.0.0.1:0", "--interval", "500ms"}, args...)...)
	s.Cleanup(func() {
		if log := s.monitor.Output().Stderr; strings.Contains(log, "DATA RACE") || strings.Contains(log, "cannot render") {
			s.Error(log)
		}
	})
	s.monitor.Await("The monitor is at")
	s.url = regexp.MustCompile(`https?://\S+`).FindString(s.monitor.Output().Stdout)
}

// start runs the monitor, and waits until it has read the broker.
func (s *site) start(args ...string) *site {
	s.Helper()
	s.launch(args...)
	s.awaitHealth(http.StatusOK)
	return s
}

func (s *site) awaitHealth(status int) {
	s.Helper()
	testbed.Eventually(s.T, fmt.Sprint("/healthz gives ", status), func() bool { return s.send("/healthz", "").status == status })
}

type answer struct {
	status int
	text   string
}

// send makes a GET, or with a body a POST. Headers come as names and values.
func (s *site) send(path, body string, headers ...string) answer {
	s.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request := must(http.NewRequestWithContext(s.Context(), method, s.url+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.client.Do(request)
	s.check(err)
	defer response.Body.Close()
	return answer{response.StatusCode, string(must(io.ReadAll(response.Body)))}
}

func (s *site) want(got answer, status int, text string) {
	s.Helper()
	if got.status != status || !strings.Contains(got.text, text) {
		s.Fatalf("got %d %.600s\nwant %d with %q", got.status, got.text, status, text)
	}
}

// await waits until what the path gives holds every text.
func (s *site) await(path string, texts ...string) {
	s.Helper()
	var last answer
	defer func() {
		if s.Failed() {
			s.Logf("%s last gave %d %.3000s", path, last.status, last.text)
		}
	}()
	testbed.Eventually(s.T, fmt.Sprintf("%s holds %q", path, texts), func() bool {
		last = s.send(path, "")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(last.text, text) })
	})
}

func get[T any](s *site, path string) (value T) {
	s.Helper()
	got := s.send(path, "")
	s.want(got, http.StatusOK, "")
	s.check(json.Unmarshal([]byte(got.text), &value))
	return value
}

func (s *site) publish(exchange, key string, messages ...amqp.Publishing) {
	s.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, m := range messages {
		confirms = append(confirms, must(s.channel.PublishWithDeferredConfirm(exchange, key, false, false, m)))
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			s.Fatal("the broker refused a message")
		}
	}
}

// failed is a message as a consumer parks it.
func failed(queue, body, reason string) amqp.Publishing {
	headers := amqp.Table{"tenant": "acme", wire.HeaderExchange: "tasks"}
	wire.History{Queue: queue, Attempts: 3, Reason: wire.ReasonFailed, Error: reason, FailedAt: time.Now()}.Record(headers)
	return amqp.Publishing{Body: []byte(body), Headers: headers}
}

func (s *site) park(queue string, messages ...amqp.Publishing) {
	s.Helper()
	s.publish(topology.Inlet(queue+".dead"), "sms.code", messages...)
}

// parked returns the bodies of a queue's dead letters, in order, without asking the monitor.
func (s *site) parked(queue string) (bodies []string) {
	s.Helper()
	client := must(deadletter.New(deadletter.Config{URL: s.vhost.URL}))
	s.check(client.List(s.Context(), queue, deadletter.Filter{}, func(m *deadletter.Message) error {
		bodies = append(bodies, string(m.Body))
		return nil
	}))
	return bodies
}

func (s *site) wantParked(queue string, want ...string) {
	s.Helper()
	if got := s.parked(queue); !slices.Equal(got, want) {
		s.Fatalf("%s has parked %q, want %q", queue, got, want)
	}
}

// take removes and returns the bodies that are ready in a queue.
func (s *site) take(queue string) (bodies []string) {
	s.Helper()
	for {
		d, ok, err := s.channel.Get(queue, true)
		if s.check(err); !ok {
			return bodies
		}
		bodies = append(bodies, string(d.Body))
	}
}
