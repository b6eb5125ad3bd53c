package monitor_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
)

func TestATypedNameLightsItsPath(t *testing.T) {
	b := newSite(t, shop).start().browse().open("/")
	const lit = `[...document.querySelectorAll(".node.lit")].map(e => e.dataset.name).sort() + " " + document.querySelectorAll(".edge.lit").length`
	b.search("cache.flush")
	b.until(lit + ` === "broadcast,cache,cache.flush,tasks 3"`)
	b.see("#verdict", "Reaches cache")

	// The figures change under the path, and the field keeps its focus.
	b.publish("tasks", "cache.flush", make([]amqp.Publishing, 4)...)
	b.see(".node.queue.lit.warn", "4 ready")
	b.see(".node.queue.lit.warn", "no consumer")
	b.press("ed")
	b.see("#verdict", `No route takes the task "cache.flushed"`)
	b.until(lit + ` === " 0"`)

	b.fill("[name=q]", markup)
	b.see("#verdict", "onerror")
	b.wantSound()

	b.activate(".canvas a", "cache")
	b.see("h1", "cache")
	b.see(".badge", "No consumer")
	b.wantSound()
	b.press("2")
	b.see("h1", "Queues")
	b.wantSound()
	b.search("ai")
	b.until(`[...document.querySelectorAll("tbody th a")].map(e => e.textContent) + "" === "mail"`)
}

func TestMendingDeadLettersThatAreHTML(t *testing.T) {
	s := newSite(t, shop)
	hostile := failed("sms", markup, markup+"\nsecond line")
	hostile.Headers[markup], hostile.MessageId, hostile.ContentType = markup, markup, "text/html"
	s.publish("sms.dead.in", markup, hostile)
	s.park("sms", failed("sms", "t1", "timeout"), failed("sms", "r1", "refused"), failed("sms", "t2", "timeout"), failed("sms", "r2", "refused"))
	s.launch("--basic-auth", "ada:one")
	s.url = strings.Replace(s.url, "://", "://ada:one@", 1)
	s.await("/api/status", `"dead":5`)
	b := s.browse().open("/")

	b.activate("nav a", "Dead letters")
	b.activate("summary", "onerror")
	for _, place := range []string{".group h3", ".group header p", "pre.body", "pre.error", ".headers dt", ".headers dd"} {
		b.see(place, markup[:40])
	}
	b.see("details[open]", "3 attempts")
	b.wantSound()

	b.activate("details[open] button", "Discard")
	b.see("dialog[open]", "Discard 1 message of sms?")
	b.press(kb.Escape)
	b.until(`!document.querySelector("dialog").open`)
	b.activate(".group header button", "Replay 2")
	b.see(".toast", "Replayed 2 messages")
	s.wantParked("sms", markup, "r1", "r2")
	if got := s.take("sms"); !slices.Equal(got, []string{"t1", "t2"}) {
		t.Errorf("sms got %q", got)
	}

	b.activate("details[open] button", "Discard")
	b.activate("dialog[open] button", "Discard")
	b.see(".toast", "Discarded 1 message")
	b.see("#side [href=dead] .badge", "2")
	s.wantParked("sms", "r1", "r2")

	b.activate("summary", "r1")
	b.activate("details[open] button", "Replay")
	b.see(".toast", "Replayed 1 message")
	s.wantParked("sms", "r2")
	if evaluate[bool](b, `Boolean(document.querySelector("details[open]"))`) {
		t.Error("the next message took over the open panel, and with it the focused button")
	}
}

func TestOtherSitesCanDoNothing(t *testing.T) {
	s := newSite(t, shop).start()
	s.park("sms", failed("sms", "precious", "refused"))
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method=post enctype=text/plain action="%s/api/dead/discard">
			<input name='{"all":true,"queue":"sms","group":"' value='"}'><button>Send</button></form>`, s.url)
	}))
	defer other.Close()
	b := s.browse()
	b.do(chromedp.Navigate(other.URL))
	b.activate("button", "Send")
	b.see("body", "requests from other sites are refused")

	b.do(chromedp.Navigate(strings.Replace(s.url, "127.0.0.1", "rebound.test", 1) + "/dead?queue=sms"))
	b.see("body", "this host name is not allowed")
	s.wantParked("sms", "precious")
}

func TestOutagesAreShownAndSurvived(t *testing.T) {
	s := newSite(t, shop)
	amqpProxy, apiProxy := faultproxy.New(t, s.vhost.URL), faultproxy.New(t, s.vhost.ManagementURL)
	down := func() {
		for _, proxy := range []*faultproxy.Proxy{amqpProxy, apiProxy} {
			proxy.Refuse()
			proxy.Cut()
		}
	}
	down()
	s.launch("--url", amqpProxy.URL(), "--management-url", apiProxy.URL())
	b := s.browse().open("/queues")
	b.see(".notice", "There are no figures yet")
	b.see(".empty", "Nothing is known yet")
	b.wantSound()

	s.publish("tasks", "cache.flush", make([]amqp.Publishing, 7)...)
	amqpProxy.Resume()
	apiProxy.Resume()
	b.see("#queue-cache", "7")
	s.awaitHealth(http.StatusOK)

	down()
	b.see(".notice", "The figures are from")
	b.see("#side", "Broker down")
	s.awaitHealth(http.StatusServiceUnavailable)
	s.want(s.send("/api/dead?queue=sms", ""), http.StatusServiceUnavailable, `"error"`)
	if metrics := s.send("/metrics", "").text; !strings.Contains(metrics, "amqproute_broker_up 0") || strings.Contains(metrics, "queue_messages") {
		t.Errorf("the metrics pass off old figures:\n%s", metrics)
	}
	for _, path := range []string{"/", "/dead?queue=sms", "/api/status"} {
		if page := s.send(path, "").text; strings.Contains(page, "guest:guest") {
			t.Errorf("%s shows the password", path)
		}
	}

	amqpProxy.Resume()
	apiProxy.Resume()
	b.until(`!document.querySelector("#notices .notice")`)
	s.await("/api/queue?name=cache", `"after_gap":true`)

	s.monitor.Signal(syscall.SIGTERM)
	s.monitor.Wait().OK()
	b.see(".notice", "The monitor does not answer")
}

func TestAnEmptyVHostBehindAProxy(t *testing.T) {
	s := newSite(t, "").start()
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(s.url)))
	forward.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, 0) // leaving a page cancels its refresh
	proxy := httptest.NewServer(http.StripPrefix("/ops", forward))
	defer proxy.Close()
	s.url = proxy.URL + "/ops"
	b := s.browse().open("/")
	for i, advice := range []string{"amqproute apply", "amqproute apply", "runs out of retries", "Start a Go or a Celery worker", "heartbeats", "schedules:"} {
		b.press(fmt.Sprint(i + 1))
		b.until(fmt.Sprintf(`document.querySelectorAll("#side nav a")[%d].ariaCurrent && location.pathname !== "/ops/"`, i))
		b.see(".empty", advice)
		b.wantSound()
	}

	const background = "getComputedStyle(document.body).backgroundColor"
	prefer := func(scheme string) string {
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		}))
		return evaluate[string](b, background)
	}
	dark, light := prefer("dark"), prefer("light")
	if dark == light {
		t.Fatal("both themes have the background", dark)
	}
	b.activate("#theme", "")
	b.until(fmt.Sprintf("%s === %q", background, dark))
	if got := evaluate[string](b.open("/queues"), background); got != dark {
		t.Errorf("the next page has the background %s, want %s", got, dark)
	}
}
