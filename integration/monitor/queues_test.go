package monitor_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
)

func TestCountsConditionsAndMetrics(t *testing.T) {
	s := newSite(t, shop)
	proxy := faultproxy.New(t, s.vhost.URL)
	s.start("--url", proxy.URL())
	s.publish("tasks", "cache.flush", make([]amqp.Publishing, 3)...)
	s.publish("mail.retry.1h.in", "mail.welcome", make([]amqp.Publishing, 2)...)
	s.park("sms", failed("sms", "x", "refused"))
	s.await("/api/queue?name=cache", `{"name":"cache","ready":3,`, `"conditions":["unattended"]`, `"history":[{"at_ms":`)
	s.await("/api/queue?name=mail", `"retrying":2,"dead":0,"consumers":0`, `"conditions":[]`)
	s.await("/api/queues?only=dead", `{"queues":[{"name":"sms"`, `"total":1`)
	s.await("/metrics",
		"amqproute_broker_up 1", "amqproute_events_up 1", "amqproute_drift_changes 0",
		`amqproute_queue_messages{queue="cache",state="ready"} 3`, `amqproute_queue_messages{queue="sms",state="dead"} 1`,
		`amqproute_queue_condition{condition="unattended",queue="cache"} 1`)

	testbed.Eventually(t, "mail is growing, and has a rate", func() bool {
		s.publish("tasks", "mail.welcome", make([]amqp.Publishing, 5)...)
		q := get[struct {
			Conditions []string
			Rate       struct{ In float64 } `json:"per_second"`
		}](s, "/api/queue?name=mail")
		return fmt.Sprint(q.Conditions) == "[unattended growing]" && q.Rate.In > 0
	})
	if n := proxy.Accepted(); n != 2 {
		t.Errorf("the monitor opened %d connections, want one for counts and one for events", n)
	}

	s.want(s.send("/api/queues?sort=ready&limit=1&offset=1", ""), http.StatusOK, `{"queues":[{"name":"cache"`)
	s.want(s.send("/api/queues?sort=size", ""), http.StatusBadRequest, "sort takes one of")
	s.want(s.send("/api/queues?limit=0", ""), http.StatusBadRequest, "limit takes")
	s.want(s.send("/queue?name=absent", ""), http.StatusNotFound, "there is no queue")
}

func TestDriftComesAndGoes(t *testing.T) {
	s := newSite(t, shop).start()
	s.check(s.channel.QueueUnbind("mail", "mail.#", "tasks", nil))
	must(s.channel.QueueDelete("cache", false, false, false))
	s.await("/api/queue?name=mail", `"conditions":["drifted"]`, `"drift":[{"action":"create","kind":"binding"`)
	s.await("/flow", "binding tasks -&gt; mail (key mail.#)", "missing from the broker")
	s.shell.Run("apply").OK()
	s.await("/flow", "Matches the file")
}

func TestAChangedFileIsShownOnceApplied(t *testing.T) {
	s := newSite(t, shop).start()
	s.shell.Write("topology.yaml", strings.Replace(shop, "queues:", "queues:\n  fax: {}", 1)+"  often: {every: 1m, task: cache.flush}\n")
	s.await("/queues", "is not in force", "fax")
	s.shell.Run("apply").OK()
	s.await("/flow", `data-name="fax"`, "Matches the file")
	s.await("/api/schedules", `"name":"often"`)
}

func TestWithoutAFileTheVHostIsDrawn(t *testing.T) {
	s := newSite(t, shop)
	s.check(os.Remove(filepath.Join(s.shell.Dir, "topology.yaml")))
	s.start()
	s.await("/api/flow?q=cache.flush", `"exchanges":["tasks","broadcast"],"queues":["cache"]`)
	s.want(s.send("/api/queues", ""), http.StatusOK, `"total":3`)
	must(s.channel.QueueDeclare("late", true, false, false, false, nil))
	s.await("/flow", `data-name="late"`)

	// Another program's dead queue cannot be read, and must not hide those that can.
	must(s.channel.QueueDeclare("late.dead", true, false, false, false, nil))
	s.publish("", "late.dead", make([]amqp.Publishing, 2)...)
	s.park("sms", failed("sms", "x", "refused"))
	s.await("/api/status", `"dead":3`)
	page := s.send("/dead", "")
	s.want(page, http.StatusOK, `href="dead?queue=sms"`)
	s.want(page, http.StatusOK, "did not make this dead queue")

	s.want(s.send("/api/control", `{"command":"ping","all":true}`), http.StatusNotFound, "no worker is listening")
	s.want(s.send("/api/control", `{"command":"shutdown","all":true}`), http.StatusNotFound, "no worker is listening")
}

func TestAnyQueueNameHasItsPages(t *testing.T) {
	const name = "../zoë's a/b+c %41#?&"
	s := newSite(t, "version: 1\nqueues:\n  \""+name+"\": {}\n").start()
	s.park(name, failed(name, "body", "refused"))
	escaped := strings.ToLower(strings.ReplaceAll(url.QueryEscape(name), "+", "%20"))
	s.await("/queues", `href="queue?name=`+escaped, `href="dead?queue=`+escaped)
	s.want(s.send("/queue?name="+escaped, ""), http.StatusOK, "See 1 dead letter")
	s.want(s.send("/api/dead/replay", `{"all":true,"queue":"`+name+`"}`), http.StatusOK, `"count":1`)
}

func TestALargeGraphShowsWhatMatters(t *testing.T) {
	file, routes := "version: 1\ndefaults: {type: classic, dead_letter: none}\nexchanges: {tasks: {type: topic}}\nqueues:\n", "routes:\n"
	for i := range 60 {
		file += fmt.Sprintf("  q%02d: {bindings: [{exchange: tasks, keys: [\"t%02[1]d.*\"]}]}\n", i)
		routes += fmt.Sprintf("  - {task: \"t%02d.*\", exchange: tasks}\n", i)
	}
	s := newSite(t, file+routes).start()
	s.want(s.send("/flow", ""), http.StatusOK, "The first 24 queues are drawn")
	s.publish("tasks", "t57.x", amqp.Publishing{})
	s.await("/flow", `data-name="q57"`)
	for path, want := range map[string]int{"/flow": 1, "/flow?q=t40.x": 1, "/flow?all=1": 60} {
		page := s.send(path, "").text
		if queues, routes := strings.Count(page, `"node queue`), strings.Count(page, `"node task`); queues != want || routes != want {
			t.Errorf("%s draws %d queues and %d routes, want %d of each", path, queues, routes, want)
		}
	}
	s.want(s.send("/queues?offset=50", ""), http.StatusOK, "51–60 of 60")
}
