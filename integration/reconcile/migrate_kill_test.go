package reconcile_test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/testbed/faultproxy"
	"github.com/amqproute/amqproute/topology/reconcile"
)

var migrate = reconcile.ApplyOptions{Migrate: true}

// behindProxy returns the site as it is reached through a new proxy.
func (s *site) behindProxy() (*site, *faultproxy.Proxy) {
	proxy := faultproxy.New(s.t, s.URL)
	return &site{t: s.t, VHost: &brokertest.VHost{Name: s.Name, URL: proxy.URL(), ManagementURL: s.ManagementURL}}, proxy
}

// killAt migrates until a step is reported. It then cuts the run's connections
// without a goodbye, so that the broker sees what it would of a killed process.
func (s *site) killAt(text string, step reconcile.Step, observe func(reconcile.Step)) {
	s.t.Helper()
	doomed, proxy := s.behindProxy()
	ctx, kill := context.WithCancel(s.t.Context())
	defer kill()
	_, err := doomed.reconciler(text).Apply(ctx, reconcile.ApplyOptions{Migrate: true, Progress: func(_ reconcile.Change, now reconcile.Step) {
		if observe != nil {
			observe(now)
		}
		if now == step {
			proxy.Refuse()
			proxy.Cut()
			kill()
		}
	}})
	require.ErrorIs(s.t, err, context.Canceled, "the run must reach the step")
}

func TestMigrationUnderLoadKilledAtEachStep(t *testing.T) {
	t.Parallel()
	classic, quorum, expiring := fmt.Sprintf(loaded, "type: classic"), fmt.Sprintf(loaded, "type: quorum"), fmt.Sprintf(loaded, "ttl: 1h")
	type scenario struct {
		name, before, after string
		step                reconcile.Step
	}
	var scenarios []scenario
	for _, step := range []reconcile.Step{
		reconcile.StepPrepared, reconcile.StepHoldingBound, reconcile.StepDiverted, reconcile.StepEmptying,
		reconcile.StepEmptied, reconcile.StepDeleted, reconcile.StepDeclared, reconcile.StepQueueBound,
		reconcile.StepRestored, reconcile.StepReturning, reconcile.StepReturned,
	} {
		scenarios = append(scenarios, scenario{"classic to quorum", classic, quorum, step}, scenario{"quorum to quorum", quorum, expiring, step})
	}
	for _, sc := range scenarios {
		t.Run(sc.name+" "+string(sc.step), func(t *testing.T) {
			s := newSite(t)
			s.apply(sc.before)
			// The consumer joins once messages are moving, so that there is a backlog to move.
			consume := make(chan struct{})
			startConsumer := sync.OnceFunc(func() { close(consume) })
			l := s.startLoad(sc.before, consume)
			s.killAt(sc.after, sc.step, func(step reconcile.Step) {
				if step == reconcile.StepEmptying {
					startConsumer()
				}
			})
			startConsumer()

			s.refuse(sc.after, reconcile.ApplyOptions{}, "--migrate is needed to migrate queue work")
			s.applyWith(sc.after, migrate)
			l.requireNoneLost()
			s.requireTidy()
		})
	}
}

func TestKilledCommandIsFinishedByTheNext(t *testing.T) {
	s := newSite(t)
	before, after := fmt.Sprintf(loaded, "type: classic"), fmt.Sprintf(loaded, "type: classic, max_priority: 3")
	s.apply(before)
	consume := make(chan struct{})
	close(consume)
	l := s.startLoad(before, consume)
	sh := s.shell(after)
	for _, step := range []reconcile.Step{reconcile.StepDiverted, reconcile.StepRestored} {
		run := sh.Start("apply", "--migrate")
		run.Await(string(step))
		run.Signal(os.Kill)
		run.Wait()
		sh.Run("plan", "--exit-code").Exits(2, "! queue work", "unfinished")
	}
	sh.Run("apply", "--migrate").OK("matches the file")
	sh.Run("plan", "--exit-code").OK("No changes")
	l.requireNoneLost()
}

func TestGoingBackToTheOldFileUndoesAKilledMigration(t *testing.T) {
	s := newSite(t)
	const before = `queues: {q: {type: classic, bindings: [{exchange: amq.topic, keys: [a]}]}}`
	s.apply(before)
	s.publish("amq.topic", "a", 30)
	s.killAt(`queues: {q: {bindings: [{exchange: amq.topic, keys: [a]}]}}`, reconcile.StepEmptied, nil)
	s.publish("amq.topic", "a", 5)
	require.Equal(t, []reconcile.QueueStatus{{Name: "q", Retrying: 35}}, s.status(before))

	orphan := s.plan("owns: ['*']").Extra
	require.Contains(t, fmt.Sprint(orphan), "keep queue amqproute.migrate.holding.q")
	s.applyWith(before, migrate)
	s.awaitReady("q", 35)
	s.requireTidy()
}

func TestTwoAppliesAtOnce(t *testing.T) {
	s := newSite(t)
	const text = `queues: {q: {type: classic, ttl: %s, bindings: [{exchange: amq.topic, keys: [a]}]}}`
	together := func(text string) (made int) {
		var runs sync.WaitGroup
		plans, errs := make([]*reconcile.Plan, 3), make([]error, 3)
		for i := range plans {
			r := s.reconciler(text)
			runs.Go(func() { plans[i], errs[i] = r.Apply(t.Context(), migrate) })
		}
		runs.Wait()
		for i, plan := range plans {
			require.NoError(t, errs[i])
			made += len(plan.Changes)
		}
		return made
	}
	first := fmt.Sprintf(text, "1h")
	require.Len(t, s.plan(first).Changes, 7)
	require.Equal(t, 7, together(first), "each change is made by one run")
	s.publish("amq.topic", "a", 50)
	require.Equal(t, 1, together(fmt.Sprintf(text, "2h")))
	s.awaitReady("q", 50)
}
