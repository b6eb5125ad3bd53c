package failmail

import (
	"crypto/sha256"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/wire"
	"github.com/amqproute/amqproute/topology"
)

const (
	// The queue of notices drops its oldest beyond these, and never refuses one:
	// that would hold up the parking itself.
	maxNotices     = 100_000
	maxNoticeBytes = 256 << 20
	// unusedFor is how long it outlives the last mailer.
	unusedFor = 7 * 24 * time.Hour

	renewAfter   = time.Minute
	renewMissing = 5 * time.Second
)

// tap has the broker copy what reaches a dead queue into a queue of notices.
//
// Binding that queue to the dead queue's inlet would do, but for one thing: if
// the dead queue were deleted, parking would seem to succeed and the message
// would be lost. So the copies pass an auto-delete exchange whose only binding
// leads to the dead queue and matches nothing. They leave by its alternate
// exchange, and the broker deletes it together with the dead queue.
type tap struct {
	conn *broker.Conn
	name string // of the queue of notices, and of the exchange before it

	channel  *amqp.Channel
	topology *topology.Topology
	renewAt  time.Time
}

// fresh reports whether install has nothing to do yet.
func (t *tap) fresh(topo *topology.Topology) bool {
	return t.topology == topo && time.Now().Before(t.renewAt)
}

// install taps every dead queue of the topology, and returns those that do not exist.
func (t *tap) install(topo *topology.Topology) (missing []string, err error) {
	if err := t.declareNotices(); err != nil {
		return nil, err
	}
	for _, q := range topo.Objects().Queues {
		if q.Role != topology.RoleDead {
			continue
		}
		if err := t.attach(q.Name); broker.HasCode(err, amqp.NotFound) {
			missing = append(missing, q.Name)
		} else if err != nil {
			return nil, err
		}
	}
	t.topology, t.renewAt = topo, time.Now().Add(renewAfter)
	if missing != nil {
		t.renewAt = time.Now().Add(renewMissing)
	}
	return missing, t.reopen()
}

// reopen replaces the channel if a refusal has closed it.
func (t *tap) reopen() (err error) {
	if t.channel == nil || t.channel.IsClosed() {
		t.channel, err = t.conn.Channel()
	}
	return err
}

func (t *tap) declareNotices() error {
	if err := t.reopen(); err != nil {
		return err
	}
	if _, err := t.channel.QueueDeclare(t.name, true, false, false, false, amqp.Table{
		"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32), "x-expires": unusedFor.Milliseconds(),
		"x-max-length": int64(maxNotices), "x-max-length-bytes": int64(maxNoticeBytes), "x-overflow": "drop-head",
	}); err != nil {
		return err
	}
	if err := t.channel.ExchangeDeclare(t.name, amqp.ExchangeFanout, true, true, false, false, nil); err != nil {
		return err
	}
	return t.channel.QueueBind(t.name, "", t.name, false, nil)
}

func (t *tap) attach(dead string) error {
	if err := t.reopen(); err != nil {
		return err
	}
	branch, inlet := t.name+"."+dead, topology.Inlet(dead)
	if len(branch) > wire.MaxName {
		branch = fmt.Sprintf("%s.%x", t.name, sha256.Sum256([]byte(dead)))
	}
	// The tap must never be the inlet's only way out, as it would be in the middle of an apply.
	if err := t.channel.QueueBind(dead, "", inlet, false, nil); err != nil {
		return err
	}
	if err := t.channel.ExchangeDeclare(branch, amqp.ExchangeHeaders, true, true, false, false, amqp.Table{"alternate-exchange": t.name}); err != nil {
		return err
	}
	if err := t.channel.QueueBind(dead, "", branch, false, amqp.Table{"x-match": "any"}); err != nil { // any of no headers
		return err
	}
	return t.channel.ExchangeBind(branch, "", inlet, false, nil)
}

func (t *tap) waiting() (int, error) {
	queue, err := t.channel.QueueDeclarePassive(t.name, true, false, false, false, nil)
	return queue.Messages, err
}
