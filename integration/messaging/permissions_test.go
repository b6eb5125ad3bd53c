package messaging_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
)

// restrict makes the publishers and consumers from now on log in as a user with these permissions.
func (s *scene) restrict(permissions string) {
	s.url = testbed.Restricted(s, s.url, s.vhost.ManagementURL, s.vhost.Name, permissions)
}

func TestAConsumerNeedsNoConfigurePermission(t *testing.T) {
	eachType(t, "retry: {delays: [10ms]}", func(s *scene) {
		s.fill(300)
		s.restrict(`{"configure": "^$", "write": "^work\\.", "read": "^work$"}`)
		var seen diary
		for _, runs := range []int{20, 40, 60} { // with restarts, so that there are suspects
			_, stop := s.handle("work", seen.handler(failing))
			seen.await(s, runs)
			must(s, stop())
		}
		s.handle("work", failing)
		s.until("all are parked", func() bool { return s.ready("work.dead") >= 300 })

		err := s.publisher(publisher.Config{}).Publish(s.Context(), publisher.Message{Task: "job"})
		if !errors.Is(err, publisher.ErrRejected) || !strings.Contains(err.Error(), "ACCESS_REFUSED") {
			s.Errorf("publishing without the permission: %v", err)
		}
	})
}

func TestRestartsKeepTheOrderOfAUserWhoCannotLeaveMarks(t *testing.T) {
	t.Parallel()
	for restarts, opts := range map[int][]consumer.Option{15: nil, 30: {consumer.Harmless()}} {
		s := work(t, "")
		s.fill(1)
		s.giveBack(1, restarts)
		s.publish(publisher.Message{Task: "job", Body: []byte("1")})
		s.awaitReady("work", 2)
		s.restrict(`{"configure": "^$", "write": ".*", "read": ".*"}`)
		var seen diary
		s.handle("work", seen.handler(nil), opts...)
		seen.await(s, 2)
		seen.inOrder(t, 2)
	}
}
