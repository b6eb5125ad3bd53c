package beat

import (
	"cmp"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
)

// claim brings the checkpoint and the agenda in line. The scheduler takes the
// lead of each of its schedules that has no living leader, stands by for the
// others, lets go of those that it no longer has, and writes down its marks.
func (t *term) claim(c *checkpoint, list *listing) error {
	now := time.Now()
	if err := t.dismissDead(c); err != nil {
		return err
	}
	mine, led := map[*post]bool{}, map[string]*post{}
	leading := &listing{partial: list.partial}
	changed := list != t.list
	t.list, t.leaders, t.waiting = list, map[string]bool{}, false
	named := map[string]bool{} // a scheduler has one schedule of each name
	for _, e := range list.entries {
		if named[e.Name] {
			continue
		}
		if ours, err := t.ours(e); err != nil {
			return err
		} else if !ours {
			t.waiting = t.waiting || e.foreign
			continue
		}
		named[e.Name] = true
		p := c.post(e, list.hasQueue)
		mine[p] = true
		if p.Leader != "" && p.Leader != t.id {
			t.standBy(p)
			continue
		}
		if _, held := t.marks[e.Name]; !held || p.Leader == "" {
			t.takeOver(e.Name, p)
			changed = true
		}
		led[e.Name], leading.entries = p, append(leading.entries, e)
	}
	if changed || len(led) != len(t.marks) {
		t.adopt(leading, now)
	}
	for name, p := range led {
		p.mark, p.Vacant = t.marks[name], time.Time{}
	}
	c.forget(func(name string, p *post) bool { return !mine[p] && t.release(name, p, now) })
	t.retain(func(name string) bool { return led[name] != nil })
	return nil
}

func (t *term) dismissDead(c *checkpoint) (err error) {
	living := map[string]bool{t.id: true}
	dead := func(id string) bool {
		if _, known := living[id]; !known && err == nil {
			living[id], err = t.presence.alive(id)
		}
		return !living[id]
	}
	for _, posts := range c.Posts {
		for _, p := range posts {
			p.dismiss(dead)
		}
	}
	return err
}

// ours reports whether this scheduler can fire an entry. One in Redis that was
// added for queues outside the file is another application's while any of them exists.
func (t *term) ours(e Entry) (bool, error) {
	if !e.foreign {
		return e.Problem == nil, nil
	}
	for _, queue := range e.Queues {
		_, exists, err := t.presence.inspect(queue)
		if exists || broker.HasCode(err, amqp.AccessRefused) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return e.Problem == nil, nil
}

func (t *term) standBy(p *post) {
	t.leaders[p.Leader], t.waiting = true, true
	if !slices.Contains(p.Standbys, t.id) {
		p.Standbys = append(p.Standbys, t.id)
	}
}

// takeOver goes on from the stored mark, or from what this process sent and could not write down.
func (t *term) takeOver(name string, p *post) {
	if !p.staffed() && t.started.After(p.DownUntil) {
		p.DownUntil = t.started
	}
	p.dismiss(func(id string) bool { return id == t.id })
	p.Leader = t.id
	if own := t.marks[name]; cmp.Or(p.When, own.When) != own.When || !own.Through.After(p.Through) {
		t.marks[name] = p.mark
	}
}

// release leaves a post that is not among this scheduler's schedules, and reports whether to forget it.
func (t *term) release(name string, p *post, now time.Time) (forget bool) {
	led := p.Leader == t.id
	if m, held := t.marks[name]; led && held && m.Through.After(p.Through) {
		p.Through = m.Through
	}
	if led && t.sending(name) { // or a standby would repeat that firing
		return false
	}
	p.dismiss(func(id string) bool { return id == t.id })
	switch {
	case p.staffed():
		return false
	case p.Vacant.IsZero():
		p.Vacant = now
	}
	return led || now.Sub(p.Vacant) > forgetAfter
}
