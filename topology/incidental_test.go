package topology_test

import (
	"testing"

	"github.com/amqproute/amqproute/topology"
)

func TestIncidental(t *testing.T) {
	for name, want := range map[string]bool{
		"amqproute.lock.apply": true, "amqproute.beat.state": true, "amqproute.migrate.holding.mail": true,
		"mail.crash.0123456789abcdef.2": true, "mail.crash.all.1": true, "mail.requeue.abcdefgh2345": true,
		"celeryev": true, "celeryev.4f1c": true, "celery.pidbox": true, "reply.celery.pidbox": true,
		"w1@host.celery.pidbox": true, "celery_delayed_27": true, "celery_delayed_delivery": true,

		"celery": false, "celery_delayed_reports": false, "app.crash.reports": false, "mail.requeue.later": false,
		"amqproute.delay.1s": false, "mail.dead": false,
	} {
		if got := topology.Incidental(name); got != want {
			t.Errorf("Incidental(%q) = %v", name, got)
		}
	}
}
