package monitor_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

type deadPage struct {
	Read, Total int
	More        bool
	Groups      []struct {
		ID, Error string
		Count     int
		Until     int64 `json:"until_ms"`
		Messages  []struct {
			Ref, Body string
			Attempts  int
			Headers   map[string]any
			Bytes     int  `json:"body_bytes"`
			Cut       bool `json:"body_cut"`
		}
	}
}

func TestViewingKeepsDeadLettersInOrder(t *testing.T) {
	s := newSite(t, shop).start()
	var bodies []string
	var messages []amqp.Publishing
	for i := range 300 {
		reason := fmt.Sprintf("order %d not found", 5000+i)
		if i%3 == 0 {
			reason = "gateway timeout"
		}
		bodies, messages = append(bodies, strconv.Itoa(i)), append(messages, failed("sms", strconv.Itoa(i), reason))
	}
	s.park("sms", messages...)

	page := get[deadPage](s, "/api/dead?queue=sms")
	if len(page.Groups) != 2 || page.Read != 300 || page.More {
		t.Fatalf("got %+v", page)
	}
	orders, timeouts := page.Groups[0], page.Groups[1]
	if orders.Error != "order … not found" || orders.Count != 200 || timeouts.Error != "gateway timeout" || timeouts.Count != 100 {
		t.Errorf("got %+v", page.Groups)
	}
	if m := orders.Messages[0]; m.Body != "1" || m.Attempts != 3 || m.Headers["tenant"] != "acme" {
		t.Errorf("got %+v", m)
	}
	last := get[deadPage](s, "/api/dead?queue=sms&offset=98&group="+timeouts.ID)
	if m := last.Groups[0].Messages; last.Total != 100 || len(m) != 2 || m[0].Body != "294" {
		t.Errorf("the group's last page is %+v", last)
	}

	var viewers sync.WaitGroup
	for _, path := range []string{"/dead?queue=sms", "/dead?queue=sms", "/api/dead?queue=sms", "/api/dead/body?queue=sms&ref=" + orders.Messages[2].Ref} {
		viewers.Go(func() {
			for range 2 {
				if got := s.send(path, ""); got.status != http.StatusOK {
					t.Errorf("%s gave %v", path, got)
				}
			}
		})
	}
	viewers.Wait()
	s.wantParked("sms", bodies...)
}

func TestAChangeCoversOnlyWhatWasSeen(t *testing.T) {
	s := newSite(t, shop).start()
	s.park("sms", failed("sms", "a1", "A"), failed("sms", "b1", "B"), failed("sms", "a2", "A"))
	seen := get[deadPage](s, "/api/dead?queue=sms").Groups[0]
	s.park("sms", failed("sms", "a3", "A"))

	selection := fmt.Sprintf(`{"queue":"sms","group":%q,"limit":%d,"until_ms":%d}`, seen.ID, seen.Count, seen.Until)
	s.want(s.send("/api/dead/replay", selection), http.StatusOK, `"count":2`)
	s.want(s.send("/api/dead/discard", selection), http.StatusNotFound, "already") // as from a second tab
	s.wantParked("sms", "b1", "a3")
	if got := s.take("sms"); !slices.Equal(got, []string{"a1", "a2"}) {
		t.Errorf("sms got %q", got)
	}

	// A message that was put there by hand has no time of failure.
	s.park("mail", amqp.Publishing{Body: []byte("untimed")})
	selection = fmt.Sprintf(`{"queue":"mail","all":true,"limit":1,"until_ms":%d}`, get[deadPage](s, "/api/dead?queue=mail").Groups[0].Until)
	s.park("mail", failed("mail", "unseen", "A"))
	s.want(s.send("/api/dead/discard", selection), http.StatusOK, `"count":1`)
	s.want(s.send("/api/dead/discard", selection), http.StatusOK, `"count":0`)
	s.wantParked("mail", "unseen")

	must(s.channel.QueueDelete("sms", false, false, false))
	s.want(s.send("/api/dead/replay", `{"queue":"sms","all":true}`), http.StatusConflict, "apply the topology")
	s.wantParked("sms", "b1", "a3")
	s.want(s.send("/api/dead?queue=absent", ""), http.StatusNotFound, "no dead queue")
}

func TestLongAndBinaryBodies(t *testing.T) {
	s := newSite(t, shop).start()
	long := "x" + strings.Repeat("é", 100_000)
	s.park("sms", failed("sms", long, "A"), failed("sms", "\xff\x00\xfe", "A"))
	m := get[deadPage](s, "/api/dead?queue=sms").Groups[0].Messages[0]
	if !m.Cut || m.Bytes != len(long) || len(m.Body) > 16<<10 || !strings.HasPrefix(long, m.Body) {
		t.Errorf("%d bytes were cut to %d", m.Bytes, len(m.Body))
	}
	if got := s.send("/api/dead/body?queue=sms&ref="+m.Ref, ""); got.text != long {
		t.Errorf("the download has %d bytes", len(got.text))
	}
	s.want(s.send("/dead?queue=sms", ""), http.StatusOK, "ff 00 fe")
	s.want(s.send("/api/dead/discard", `{"queue":"sms","ref":"`+m.Ref+`"}`), http.StatusOK, `"count":1`)
	s.wantParked("sms", "\xff\x00\xfe")
}
