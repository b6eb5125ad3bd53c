package topology

import (
	"regexp"
	"strings"
)

var (
	incidentalPrefixes = []string{"amqproute.lock.", "amqproute.beat", "amqproute.mail.", "amqproute.migrate.", "amqproute.reply.", "amqproute.tasks.", "celeryev."}
	celeryName         = regexp.MustCompile(`^celery(ev|\.pidbox|_delayed_(\d+|delivery))$`)
	// scratchName ends the names of the consumer's short-lived exchanges.
	scratchName = regexp.MustCompile(`\.(crash\.([0-9a-f]{16}|all)\.\d+|requeue\.[a-z2-7]{12})$`)
)

// Incidental reports whether a queue or an exchange is one that running programs
// declare for themselves, and that no file describes: amqproute's locks, its
// scheduler's, workers', mailer's and migrations' objects, its consumers' marks, and what Celery
// needs for events, remote control and delays. Such objects and their bindings
// are never drift, and are neither pruned nor exported.
func Incidental(name string) bool {
	if IsRouterOrMirror(name) {
		return false
	}
	for _, prefix := range incidentalPrefixes {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return strings.HasSuffix(name, ".celery.pidbox") || celeryName.MatchString(name) || scratchName.MatchString(name)
}
