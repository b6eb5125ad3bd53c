package failmail

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/move"
	"github.com/amqproute/amqproute/internal/printable"
	"github.com/amqproute/amqproute/internal/tap"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const (
	queuesShown   = 25
	kindsPerQueue = 10
	errorLength   = 1000
	bodyLength    = 1000
	nameLength    = 100
)

// particulars are the numbers and ids that make errors of one kind differ.
var particulars = regexp.MustCompile(`[0-9a-fA-F-]*[0-9][0-9a-fA-F-]*`)

// digest sums up notices, in memory that does not grow with their number.
type digest struct {
	vhost  string
	bodies bool
	total  int
	queues map[string]*tally
}

// tally is what failed on one queue.
type tally struct {
	queue string
	total int
	kinds []*kind // the first few
}

// kind is a group of like failures, described by its first.
type kind struct {
	likeness       string
	count          int
	task, id, body string
	history        wire.History
}

func newDigest(vhost string, bodies bool) *digest {
	return &digest{vhost: vhost, bodies: bodies, queues: map[string]*tally{}}
}

// visit counts a notice and leaves it in its queue.
func (d *digest) visit(notice *amqp.Delivery) move.Step {
	history := historyOf(notice)
	t := d.queues[history.Queue]
	if t == nil {
		t = &tally{queue: history.Queue}
		d.queues[t.queue] = t
	}
	d.total++
	t.total++

	who := wire.Identify(notice)
	likeness := who.Task + "\n" + history.Reason + "\n" + particulars.ReplaceAllString(printable.Cut(history.Error, 200), "0")
	if i := slices.IndexFunc(t.kinds, func(k *kind) bool { return k.likeness == likeness }); i >= 0 {
		t.kinds[i].count++
	} else if len(t.kinds) < kindsPerQueue {
		k := &kind{likeness: likeness, count: 1, task: who.Task, id: who.ID, history: history}
		if d.bodies {
			k.body = printable.Cut(string(notice.Body[:min(len(notice.Body), 4*bodyLength+1)]), bodyLength)
		}
		t.kinds = append(t.kinds, k)
	}
	return move.Step{}
}

// historyOf finds the queue from the inlet through which the message was parked.
func historyOf(notice *amqp.Delivery) wire.History {
	queue, throughInlet := strings.CutSuffix(notice.Exchange, topology.Inlet(".dead"))
	if throughInlet {
		return wire.Inspect(notice, queue)
	}
	history := wire.InspectDelayed(notice)
	history.Queue = topology.DelayDeadQueue
	return history
}

// worstFirst returns the tallies by falling count.
func (d *digest) worstFirst() []*tally {
	return slices.SortedFunc(maps.Values(d.queues), func(a, b *tally) int {
		return cmp.Or(b.total-a.total, strings.Compare(a.queue, b.queue))
	})
}

// subject holds nothing that a message's publisher or handler wrote.
func (d *digest) subject() string {
	where := oneLine(d.worstFirst()[0].queue, nameLength)
	if len(d.queues) > 1 {
		where = fmt.Sprintf("%d queues", len(d.queues))
	}
	return fmt.Sprintf("[amqproute] %s parked on %s (vhost %s)", messages(d.total), where, oneLine(d.vhost, nameLength))
}

func messages(n int) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

func (d *digest) text() string {
	var b strings.Builder
	tallies := d.worstFirst()
	for _, t := range tallies[:min(len(tallies), queuesShown)] {
		fmt.Fprintf(&b, "Queue %s: %s parked\n", printable.Line(t.queue), messages(t.total))
		rest := t.total
		slices.SortStableFunc(t.kinds, func(a, b *kind) int { return b.count - a.count })
		for _, k := range t.kinds {
			k.write(&b)
			rest -= k.count
		}
		if rest > 0 {
			fmt.Fprintf(&b, "\n  and %d more with other errors\n", rest)
		}
		b.WriteString("\n")
	}
	if len(tallies) > queuesShown {
		fmt.Fprintf(&b, "And more on %d other queues: 'amqproute status' has them all.\n\n", len(tallies)-queuesShown)
	}
	if d.total >= tap.MaxNotices {
		b.WriteString("There may be more: the oldest notices were dropped.\n\n")
	}
	b.WriteString("The messages wait in their dead queues. 'amqproute dead list QUEUE' shows them,\n" +
		"and 'amqproute dead replay QUEUE' sends them back.\n")
	return b.String()
}

func (k *kind) write(b *strings.Builder) {
	h := k.history
	fmt.Fprintf(b, "\n  %d x %s\n", k.count, oneLine(cmp.Or(h.Error, "published straight to the dead queue"), errorLength))
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(b, "    %-10s%s\n", name+":", oneLine(value, errorLength+1))
		}
	}
	field("task", k.task)
	field("reason", h.Reason)
	if h.Attempts > 0 {
		field("attempts", fmt.Sprint(h.Attempts))
	}
	if !h.FailedAt.IsZero() {
		field("first at", h.FailedAt.UTC().Format(time.RFC3339))
	}
	field("key", h.Key)
	field("id", k.id)
	field("body", k.body)
}

func oneLine(text string, limit int) string { return printable.Line(printable.Cut(text, limit)) }
