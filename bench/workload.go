package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/publisher"
)

// Every side sends the same persistent messages through the same topic exchange.
const (
	workExchange = "tasks"
	workKey      = "sms.send_code"
	workQueue    = "work"
)

// A workload is so many messages of one size, on one type of queue.
type workload struct {
	queueType   string
	size, count int
	// judged is set for the workload that the targets are for.
	judged bool
}

func workloads(env *harness.Env) []workload {
	return []workload{
		{queueType: "quorum", size: 256, count: env.Size(150_000, 40_000), judged: true},
		{queueType: "classic", size: 256, count: env.Size(150_000, 10_000)},
		{queueType: "quorum", size: 16 << 10, count: env.Size(30_000, 2_000)},
		{queueType: "quorum", size: 1 << 20, count: env.Size(600, 50)},
	}
}

func (w workload) String() string {
	size := fmt.Sprintf("%d B", w.size)
	if w.size >= 1<<10 {
		size = fmt.Sprintf("%d KiB", w.size>>10)
	}
	return fmt.Sprintf("%s queue, %s bodies, %d messages", w.queueType, size, w.count)
}

// bound returns limit for the judged workload. For the others it returns no
// bound, so that their ratio is only reported.
func (w workload) bound(limit float64) float64 {
	if w.judged {
		return limit
	}
	return 0
}

// randomBody is random text without a line break.
func (w workload) randomBody() []byte {
	body := make([]byte, w.size)
	for i := range body {
		body[i] = 'a' + byte(rand.IntN(26))
	}
	return body
}

// A job is a workload on a vhost of its own.
type job struct {
	workload
	*harness.Run
	vhost *harness.VHost
	body  []byte
}

// side returns a side that runs steps in order on a fresh job.
func (w workload) side(name string, steps ...func(*job, context.Context) error) harness.Side {
	return harness.Side{Name: name, Run: func(ctx context.Context, r *harness.Run) error {
		vhost, err := r.VHost(ctx, fmt.Sprintf(`
version: 1
exchanges: {%[1]s: {type: topic}}
queues: {%[2]s: {type: %[3]s, bindings: [{exchange: %[1]s, keys: ["sms.*"]}]}}
routes: [{task: "sms.*", exchange: %[1]s}]
`, workExchange, workQueue, w.queueType))
		if err != nil {
			return err
		}
		j := &job{workload: w, Run: r, vhost: vhost, body: w.randomBody()}
		for _, step := range steps {
			if err := step(j, ctx); err != nil {
				return err
			}
		}
		return nil
	}}
}

func (j *job) message() publisher.Message { return publisher.Message{Task: workKey, Body: j.body} }

// publisher returns one on default settings, which lasts for the run.
func (j *job) publisher(ctx context.Context) (*publisher.Publisher, error) {
	pub, err := publisher.New(ctx, publisher.Config{URL: j.vhost.URL, Topology: j.vhost.Topology})
	if err == nil {
		j.Cleanup(func() error { return pub.Close(ctx) })
	}
	return pub, err
}

// fill puts the workload into the queue.
func (j *job) fill(ctx context.Context) error {
	pub, err := j.publisher(ctx)
	if err != nil {
		return err
	}
	return j.sendAsync(ctx, pub)
}

// checkFull and checkEmpty ask the broker whether a side did its work.
func (j *job) checkFull(context.Context) error  { return j.checkDepth(j.count) }
func (j *job) checkEmpty(context.Context) error { return j.checkDepth(0) }

func (j *job) checkDepth(want int) error {
	conn, err := amqp.Dial(j.vhost.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	q, err := ch.QueueDeclarePassive(workQueue, true, false, false, false, nil)
	if err == nil && q.Messages != want {
		err = fmt.Errorf("the queue holds %d messages, want %d", q.Messages, want)
	}
	return err
}

// fromCallers shares count calls of send among so many goroutines.
func fromCallers(callers, count int, send func() error) error {
	var (
		wg       sync.WaitGroup
		taken    atomic.Int64
		failures = make([]error, callers)
	)
	for i := range callers {
		wg.Go(func() {
			for failures[i] == nil && taken.Add(1) <= int64(count) {
				failures[i] = send()
			}
		})
	}
	wg.Wait()
	return errors.Join(failures...)
}
