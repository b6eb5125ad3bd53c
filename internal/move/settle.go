package move

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/amqproute/amqproute/internal/broker"
)

// A quorum queue takes returned messages back in the order sent only within
// these bounds. RabbitMQ 3.13 shuffles more than 32 in one nack, and every
// version regroups a channel's nacks by consumer once 32 are under way.
const (
	messagesPerNack = 32
	nacksUnderWay   = 12
)

// remove acks the first n removals, each once its copy is confirmed, and keeps
// those whose copy failed. Copies on their way when ctx ends get a moment to
// arrive, since keeping their originals would double them.
func (p *pass) remove(ctx context.Context, n int) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		broker.Sleep(patient, abortAfter/2)
		cancel()
	})()

	var tags []uint64
	var moved int
	for _, r := range p.removals[:n] {
		if r.copy != nil {
			if err := r.copy.Finish(patient); err != nil {
				p.fail(err)
				p.kept = append(p.kept, r.held)
				continue
			}
			moved++
		}
		tags = append(tags, r.tag)
	}
	p.removals = p.removals[n:]
	if err := p.ack(tags); err != nil {
		p.fail(err)
		return
	}
	p.counts.Moved += moved
	p.counts.Discarded += len(tags) - moved
	if p.Progress != nil {
		p.Progress(p.counts)
	}
}

func (p *pass) commit(ctx context.Context) {
	if p.Commit == nil || p.failure != nil {
		return
	}
	if err := p.Commit(); err != nil {
		p.fail(err)
		return
	}
	slices.SortFunc(p.kept, func(a, b held) int { return cmp.Compare(a.tag, b.tag) })
	visited := min(len(p.kept), p.counts.Visited-p.counts.Moved-p.counts.Discarded)
	for _, h := range p.kept[:visited] {
		p.removals = append(p.removals, removal{held: h})
	}
	p.kept = p.kept[visited:]
	p.remove(ctx, visited)
}

func (p *pass) ack(tags []uint64) (err error) {
	if len(tags) > 0 && len(p.kept) == 0 {
		return p.channel.Ack(tags[len(tags)-1], true)
	}
	p.conn.Batch(func() {
		for _, tag := range tags {
			err = cmp.Or(err, p.channel.Ack(tag, false))
		}
	})
	return err
}

// putBack returns the kept messages, oldest first: a closing channel would
// return them in any order. Every other delivery must have been acked. When it
// returns, the queue shows them to the next pass.
func (p *pass) putBack() error {
	slices.SortFunc(p.kept, func(a, b held) int { return cmp.Compare(a.tag, b.tag) })
	// Other consumers take messages as they come back, so the count may never show
	// them. The wait also proves that the queue has the acks that went before, of
	// which it loses all but 32 if the channel closes at once.
	paced := !p.shared
	if p.Unordered {
		paced, p.patience = true, time.Second
	}
	// The first nack goes alone, since acks may still be under way before it.
	for nacks := 1; len(p.kept) > 0; nacks = nacksUnderWay {
		want, err := p.ready()
		if err != nil {
			return err
		}
		for ; nacks > 0 && len(p.kept) > 0; nacks-- {
			n := 1
			for n < min(len(p.kept), messagesPerNack) && p.kept[n].round == p.kept[0].round {
				n++
			}
			if err := p.channel.Nack(p.kept[n-1].tag, true, true); err != nil {
				return err
			}
			p.kept, want = p.kept[n:], want+n
		}
		p.activity.Add(1)
		if paced {
			if paced, err = p.awaitReady(want); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitReady reports whether the queue came to hold want messages.
func (p *pass) awaitReady(want int) (bool, error) {
	for start := time.Now(); time.Since(start) < p.patience; time.Sleep(time.Since(start) / 8) {
		if ready, err := p.ready(); err != nil || ready >= want {
			return err == nil, err
		}
		p.activity.Add(1)
	}
	return false, nil
}
