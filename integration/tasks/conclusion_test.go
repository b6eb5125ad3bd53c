package tasks_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/management"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/protocol"
)

func TestWaitingForRedisUsesNoneOfTheQueuesTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	s := withRedis(t, strings.Replace(oneQueue, "concurrency: 4", "timeout: 2s", 1))
	type seen struct {
		Attempt  int
		Deadline time.Time
	}
	look := task.Define[struct{}, seen]("go.look")
	w := s.newWorker(task.WorkerConfig{})
	look.Handle(w, func(ctx context.Context, _ struct{}) (seen, error) {
		deadline, _ := ctx.Deadline()
		return seen{task.Current(ctx).Attempt, deadline}, ctx.Err()
	})
	job.Handle(w, func(ctx context.Context, _ int) (int, error) { <-ctx.Done(); return 0, task.Permanent(ctx.Err()) })
	s.run(w)

	s.redis.Kill()
	res := start[seen](s, look.With(struct{}{}))
	testbed.Eventually(t, "the worker waits for Redis", func() bool { return w.Health() != nil })
	time.Sleep(timeout) // the outage must outlast it
	back := time.Now()
	require.NoError(t, s.redis.Restart(s.ctx))
	got := get(s, res)
	require.Equal(t, 1, got.Attempt)
	require.True(t, got.Deadline.After(back))

	require.ErrorIs(t, s.failure(job.With(0)), task.ErrTimeLimit, "the timeout still holds for the handler")
}

func TestAChordThatCannotBeJoinedFailsAndHoldsUpNothing(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.run(s.newWorker(task.WorkerConfig{Concurrency: 1}))
	options, err := redis.ParseURL(s.redis.URL)
	require.NoError(t, err)
	db := redis.NewClient(options)
	defer db.Close()
	// With result_chord_ordered = False, Celery keeps a list where workers expect a sorted set.
	require.NoError(t, db.RPush(s.ctx, "celery-taskset-meta-g.j", "member").Err())

	body := protocol.Signature{Task: "go.sum", Options: protocol.Options{TaskID: "body"}}
	m, err := (&protocol.Request{Task: "go.sum", ID: "member", GroupID: "g", Links: protocol.Links{Chord: &body}}).Encode()
	require.NoError(t, err)
	require.NoError(t, s.channel().Publish("", "go", false, false, amqp.Publishing{Headers: m.Headers, Body: m.Body, ContentType: m.ContentType}))

	_, err = sum.Result(s.client, "body").Get(s.ctx)
	require.ErrorIs(t, err, task.ErrChord)
	require.Contains(t, s.parked(1)[0].Error, "WRONGTYPE")
	require.Equal(t, 2, call[int](s, add.With(pair{1, 1})))
}

func TestAClientOutlivesItsReplyQueue(t *testing.T) {
	s := byReply(t, oneQueue)
	queues, config := make(chan string, 2), s.config
	config.PublishHooks = []publisher.Hook{func(_ context.Context, m *publisher.Message) func(error) {
		queues <- m.ReplyTo
		return nil
	}}
	s.client = s.newClient(config)
	orphan := start[int](s, add.With(pair{1, 1}))
	_, err := s.channel().QueueDelete(receive(s, queues), false, false, false)
	require.NoError(t, err)

	_, err = orphan.Get(s.ctx)
	require.ErrorIs(t, err, task.ErrNoResult, "its reply may have gone with the queue")
	_, err = orphan.State(s.ctx)
	require.ErrorIs(t, err, task.ErrNoResult)
	s.work(nil)
	require.Equal(t, 5, call[int](s, add.With(pair{2, 3})))
}

func TestAClientLeavesNoReplyQueueBehind(t *testing.T) {
	s := withRedis(t, oneQueue)
	api, err := management.New(management.Options{URL: s.vhost.ManagementURL})
	require.NoError(t, err)
	start[int](s, add.With(pair{1, 1}))
	queues, err := api.Queues(s.ctx, s.vhost.Name)
	require.NoError(t, err)
	i := slices.IndexFunc(queues, func(q management.Queue) bool { return strings.HasPrefix(q.Name, "amqproute.reply.") })
	require.GreaterOrEqual(t, i, 0)
	assert.EqualValues(t, (5 * time.Minute).Milliseconds(), queues[i].Arguments["x-expires"], "for a client that exits without Close")

	ended, cancel := context.WithCancel(s.ctx) // as after a signal
	cancel()
	_ = s.client.Close(ended)
	_, err = s.channel().QueueDeclarePassive(queues[i].Name, true, false, false, false, nil)
	require.ErrorContains(t, err, "NOT_FOUND")
}

func TestAReplyThatTheBrokerRefusesIsSentAgain(t *testing.T) {
	s := byReply(t, oneQueue)
	channel := s.channel()
	// It refuses replies as a queue on a stopped node does, and its dead letters show each refusal.
	for name, arguments := range map[string]amqp.Table{
		"refused": nil,
		"replies": {
			"x-max-length": int64(1), "x-overflow": "reject-publish-dlx",
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "refused",
		},
	} {
		_, err := channel.QueueDeclare(name, true, false, false, false, arguments)
		require.NoError(t, err)
	}
	take := func(queue string) (d amqp.Delivery) {
		testbed.Eventually(t, queue+" has a message", func() (ok bool) {
			var err error
			d, ok, err = channel.Get(queue, true)
			require.NoError(t, err)
			return ok
		})
		return d
	}
	require.NoError(t, channel.Publish("", "replies", false, false, amqp.Publishing{}))
	m, err := (&protocol.Request{Task: "go.sum", ID: "1"}).Encode()
	require.NoError(t, err)
	require.NoError(t, channel.Publish("", "go", false, false,
		amqp.Publishing{Headers: m.Headers, Body: m.Body, ContentType: m.ContentType, ReplyTo: "replies"}))
	s.work(nil)

	take("refused")
	take("replies")
	require.Contains(t, string(take("replies").Body), `"SUCCESS"`)
}

func TestTheNextTaskStartsWhileAResultIsOnItsWay(t *testing.T) {
	s := withRedis(t, oneQueue)
	options, err := redis.ParseURL(s.redis.URL)
	require.NoError(t, err)
	db := redis.NewClient(options)
	defer db.Close()
	// Redis refuses every write, and still says what is revoked.
	require.NoError(t, db.ConfigSet(s.ctx, "min-replicas-to-write", "1").Err())

	ran, acked := make(chan int, 6), make(chan consumer.Action, 6)
	w := s.newWorker(task.WorkerConfig{Concurrency: 1, ConsumeHooks: []consumer.Hook{
		func(_ context.Context, _ *consumer.Message, o consumer.Outcome) { acked <- o.Action },
	}})
	job.Handle(w, func(_ context.Context, n int) (int, error) { ran <- n; return n, nil })
	stop := s.run(w)
	results, err := job.DelayBatch(s.ctx, s.client, []int{0, 1, 2})
	require.NoError(t, err)
	require.Equal(t, []int{0, 1}, []int{receive(s, ran), receive(s, ran)})
	require.Empty(t, acked, "no result is stored yet")

	w.Shutdown()
	require.NoError(t, db.ConfigSet(s.ctx, "min-replicas-to-write", "0").Err())
	require.NoError(t, stop())
	s.work(func(_ context.Context, n int) (int, error) { ran <- n; return n, nil })
	for i, res := range results {
		require.Equal(t, i, get(s, res))
	}
	require.Equal(t, 2, receive(s, ran))
	require.Empty(t, ran, "the stop waited for the results, so no task ran twice")
}
