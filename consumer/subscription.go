package consumer

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// subscription is one consumer on the broker. Its prefetch cannot change, and
// quorum queues have no channel-wide one, so a session renews it instead.
type subscription struct {
	deliveries <-chan amqp.Delivery // nil once it is cancelled
	number     int
	tag        string
	prefetch   int
	unacked    int
	latest     time.Time // of its last delivery
	asked      time.Time // when the queue was last asked about a backlog
	askAfter   time.Duration
	putOffAt   time.Time // see putOff
	straysBack time.Time // set by its cancel: see straying
}

// outdated reports whether the subscription is to be renewed. Its prefetch
// grows only under a backlog.
func (s *session) outdated() bool {
	allowance := s.allowance()
	if s.deliveries == nil {
		return allowance > 0 && !s.straying()
	}
	if !s.lane.plan.Load().resizable() || allowance > 0 && s.stillPutOff() {
		return false
	}
	s.mu.Lock()
	credit := s.prefetch - s.unacked + len(s.finished) // after the next answers
	s.mu.Unlock()
	if s.wanted < s.prefetch || credit > allowance {
		return true
	}
	return min(s.wanted, allowance) > s.prefetch && (s.unacked >= s.prefetch || s.backlogged())
}

// backlogged asks the queue whether messages wait in it: only while some
// arrive, and ever more rarely while the answer is no.
func (s *session) backlogged() bool {
	if !s.latest.After(s.asked) || time.Since(s.asked) < s.askAfter {
		return false
	}
	s.asked, s.askAfter = time.Now(), min(2*s.askAfter+samplePeriod, time.Second)
	queue, err := s.inspect()
	return err == nil && queue.Messages > 0
}

// allowance is how many more messages may be fetched.
func (s *session) allowance() int {
	if s.flooded {
		return 0
	}
	if s.lane.engine.config.Limit == 0 {
		return 2 * maxPrefetch
	}
	load := s.lane.pool.load()
	return max(load.budget-load.waiting, 0)
}

// adapt takes a sample of the load, and sets the concurrency and prefetch by it.
func (s *session) adapt() {
	l := s.lane
	load := l.pool.sample()
	switch stalled := l.gauge.learn(load); {
	case s.flooded:
	case stalled && load.waiting > 2*s.prefetch:
		s.shed()
	case stalled:
		s.refresh(load.oldest)
	}
	l.pool.scale(l.gauge.concurrency(load))
	load = l.pool.load()
	s.wanted = s.target(load)
	s.makeRoom(load)
}

func (s *session) target(load load) int {
	switch p := s.lane.plan.Load(); {
	case p.prefetch > 0:
		return p.prefetch
	case !p.resizable():
		return min(p.concurrency.Max+fixedAhead, maxPrefetch)
	}
	return min(s.lane.gauge.prefetch(load, s.prefetch), maxPrefetch)
}

// renew replaces the subscription, if there is one, by one with the wanted
// prefetch. The new one comes first, since a queue may delete itself with its
// last, unless it could overtake strays. Then a later call makes it.
func (s *session) renew() error {
	if err := s.quiesce(); err != nil {
		return err
	}
	strays := s.mayStray()
	old, prefetch := s.subscription, min(s.wanted, s.allowance())
	if strays && s.putOff(prefetch) {
		return nil
	}
	s.deliveries = nil
	if prefetch > 0 && !strays {
		if err := s.subscribe(prefetch); err != nil {
			return err
		}
	}
	began := time.Now()
	if err := s.cancel(old); err != nil || old.deliveries == nil || s.deliveries != nil {
		return err
	}
	if strays {
		s.straysBack = time.Now().Add(strayPatience + time.Since(began))
	}
	if prefetch == 0 {
		s.lane.prefetch.Store(0)
	}
	// The queue has dealt with the earlier answers before the cancel, so its count is good.
	s.alone = !s.shared()
	return nil
}

// quiesce takes in deliveries until the broker has none left to send: the
// window is full, or the queue is empty. That leaves few strays, or none.
func (s *session) quiesce() error {
	p, empty := s.lane.plan.Load(), 0
	if p.stream() || p.exclusive() && s.last == 0 {
		return nil // its count says nothing about what will come here
	}
	for began := time.Now(); s.deliveries != nil && s.unacked < s.prefetch && min(time.Since(began), time.Since(s.latest)) < orderPatience; {
		select {
		case d, ok := <-s.deliveries:
			if !ok {
				return errCancelled
			}
			s.receive(d)
			continue
		case <-time.After(ackDelay):
		}
		queue, err := s.inspect()
		if queue.Messages == 0 {
			empty++ // twice, since its last deliveries can arrive behind the first answer
		}
		if err != nil || empty == 2 {
			return err
		}
	}
	return nil
}

// inspect asks the queue for its counts. The answer may come behind any amount
// of deliveries, so it takes those in meanwhile.
func (s *session) inspect() (queue amqp.Queue, err error) {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		queue, err = s.lane.counts(s.channel)
	}()
	for deliveries := s.deliveries; ; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				deliveries = nil
				continue
			}
			s.receive(d)
		case <-answered:
			return queue, err
		}
	}
}

func (s *session) subscribe(prefetch int) (err error) {
	var arguments amqp.Table
	if l := s.lane; l.plan.Load().stream() {
		arguments = amqp.Table{"x-stream-offset": cmp.Or(l.resume, First()).offset}
		if l.resume == Next() {
			l.resume = Since(time.Now()) // what comes during an outage must not be skipped
		}
	}
	if err := s.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	number := s.number + 1
	s.subscription = subscription{number: number, tag: "amqproute-" + strconv.Itoa(number), prefetch: prefetch}
	if s.deliveries, err = s.channel.Consume(s.lane.name, s.tag, false, false, false, false, arguments); err != nil {
		return err
	}
	s.latest = time.Now()
	s.lane.prefetch.Store(int64(prefetch))
	s.mu.Lock()
	s.batch = min(max(prefetch/4, 1), maxBatch)
	s.mu.Unlock()
	return nil
}

// cancel ends a subscription and takes in its last deliveries, in order with
// those that the current one got meanwhile.
func (s *session) cancel(old subscription) error {
	if old.deliveries == nil {
		return nil
	}
	if err := s.channel.Cancel(old.tag, false); err != nil {
		return err
	}
	var last []amqp.Delivery
	highest := s.last
	for d := range old.deliveries {
		last, highest = append(last, d), d.DeliveryTag
	}
	for s.deliveries != nil && s.last+uint64(len(last)) < highest {
		d, ok := <-s.deliveries
		if !ok {
			return errCancelled
		}
		last = append(last, d)
	}
	slices.SortFunc(last, func(a, b amqp.Delivery) int { return cmp.Compare(a.DeliveryTag, b.DeliveryTag) })
	for i := range last {
		s.lane.pool.push(s.admit(nil, &last[i])...)
	}
	return nil
}
