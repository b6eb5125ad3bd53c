package monitor_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestDeadLettersWithAwkwardHeadersAreShown(t *testing.T) {
	s := newSite(t, shop).start()
	deep := failed("sms", "deep", "refused")
	for range 50 {
		deep.Headers["nest"] = []any{deep.Headers["nest"]}
	}
	deep.Headers["task"], deep.Headers["id"] = "sms.send_code", "7d1f-code"
	// Each look adds a count of returns, for which this one's frame has no room.
	full := amqp.Publishing{Body: []byte("full"), Headers: amqp.Table{"trail": strings.Repeat("x", 131_030)}}
	s.park("sms", deep, full, failed("sms", "plain", "refused"))
	for look := range 2 {
		if page := get[deadPage](s, fmt.Sprint("/api/dead?queue=sms&look=", look)); page.Read != 3 {
			t.Fatalf("read %d dead letters", page.Read)
		}
	}
	page := s.send("/dead?queue=sms", "")
	for _, text := range []string{"full", ">sms.send_code<", ">7d1f-code<"} {
		s.want(page, http.StatusOK, text)
	}
}
