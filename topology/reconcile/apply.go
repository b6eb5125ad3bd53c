package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/internal/lock"
)

const (
	// lockName names the lock through which the runs on a vhost take turns.
	lockName = "apply"
	// maxListed is how many objects one error names.
	maxListed = 20
	// vhostStartup is how long a vhost that refuses the connection or the lock is given to start.
	vhostStartup = 15 * time.Second
)

// run is one call of Apply.
type run struct {
	Reconciler // a copy, which reads on conn too
	opts       ApplyOptions
	conn       *broker.Conn // it holds the lock

	mu   sync.Mutex
	done []Change

	declaringFanouts sync.Mutex
}

// Apply makes the broker match the topology, and succeeds only if it then reads
// a matching vhost back. If a change needs an option that is not set, or cannot
// be safe, it returns ErrRefused before it changes anything. Runs on one vhost
// take turns, and a run that fails or is killed is finished by the next.
//
// The plan, which is never nil, has the changes that were made, also after an error.
func (r *Reconciler) Apply(ctx context.Context, opts ApplyOptions) (*Plan, error) {
	opts.DrainTimeout = cmp.Or(opts.DrainTimeout, DefaultDrainTimeout)
	a := &run{Reconciler: *r, opts: opts}
	a.applying = true
	left, err := a.apply(ctx)
	if a.conn != nil {
		a.conn.Close()
		a.kept.close() // reading connects again if that one was lost
	}
	result := &Plan{VHost: r.vhost, Changes: append([]Change{}, a.done...)}
	slices.SortStableFunc(result.Changes, inPlanOrder)
	if left != nil {
		result.Extra, result.Hazards, result.Warnings = left.Extra, left.Hazards, left.Warnings
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return result, err
}

// inPlanOrder sorts changes, which are made concurrently, by kind and name.
func inPlanOrder(a, b Change) int {
	kinds := []Kind{VHost, Exchange, Queue, Binding, Policy}
	if order := cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.Name, b.Name)); order != 0 || a.Kind != Binding {
		return order
	}
	return cmp.Or(cmp.Compare(a.Binding.Source, b.Binding.Source), cmp.Compare(a.Binding.Key, b.Binding.Key))
}

// apply returns the plan that is left at the end, if it gets that far.
func (r *run) apply(ctx context.Context) (*Plan, error) {
	if r.topo == nil {
		return nil, errNoTopology
	}
	if r.opts.AMQPOnly {
		return r.applyBlind(ctx)
	}
	if err := r.awaitBroker(ctx); err != nil {
		return nil, err
	}
	live, err := r.Read(ctx)
	if err != nil {
		return nil, err
	}
	d := compare(r.topo, live)
	if idle := len(r.work(d.plan)) == 0; idle || live.Missing {
		if err := r.checkSupport(ctx, d); err != nil {
			return nil, err
		}
		if err := r.obstacles(d); err != nil || idle {
			return d.plan, err
		}
		if err := r.createVHost(ctx, d.plan.Changes[0]); err != nil {
			return nil, err
		}
	}
	if err := r.takeTurn(ctx, len(live.Objects.Queues)+len(live.Objects.Exchanges) == 0); err != nil {
		return nil, err
	}
	defer r.conn.AbortOn(ctx)()
	if d, err = r.compareAgain(ctx); err != nil {
		return nil, err
	}
	if err := r.checkAhead(ctx, d); err != nil {
		return nil, err
	}
	return r.carryOut(ctx, d)
}

// work returns the changes that this run is to make or to refuse.
func (r *run) work(plan *Plan) []Change {
	return append(filter(plan.Extra, func(c Change) bool { return c.Action == Remove && r.opts.Prune }), plan.Changes...)
}

func (r *run) compareAgain(ctx context.Context) (*comparison, error) {
	live, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	return compare(r.topo, live), nil
}

func (r *run) createVHost(ctx context.Context, c Change) error {
	var backoff broker.Backoff
	for try := 1; ; try++ {
		err := r.api.CreateVHost(ctx, r.vhost, r.dialer.Endpoints()[0].User)
		if errors.Is(err, ErrDenied) {
			return r.finish(c, fmt.Errorf("that needs the administrator tag: %w", err))
		}
		// The broker may fail one of two requests that create a vhost at once.
		if err == nil || try == maxTries || !backoff.Wait(ctx) {
			return r.finish(c, err)
		}
	}
}

// takeTurn connects and takes the vhost's lock. A run that only adds may go
// without it if the user may not declare it, since adding twice does no harm.
func (r *run) takeTurn(ctx context.Context, emptyVHost bool) error {
	err := r.connectAndLock(ctx)
	// A vhost that another run is creating is listed before it has started, and
	// before anyone has permission in it. The broker may also answer a contested
	// lock with an internal error, and close the connection.
	passing := func() bool {
		return broker.HasCode(err, amqp.InternalError) ||
			emptyVHost && errors.Is(err, broker.ErrAccess) && strings.Contains(err.Error(), "NOT_ALLOWED")
	}
	var backoff broker.Backoff
	for start := time.Now(); passing() && time.Since(start) < vhostStartup && backoff.Wait(ctx); {
		err = r.connectAndLock(ctx)
	}
	switch {
	case !broker.HasCode(err, amqp.AccessRefused) && !limitReached(err):
		return err
	case !r.opts.Migrate && !r.opts.allows(FlagPruneBindings):
		return nil
	case limitReached(err):
		return fmt.Errorf("%w: to migrate or prune, apply needs room for one queue, its lock: %w", ErrRefused, explainLimit(err))
	}
	return fmt.Errorf("%w: to migrate or prune, the user needs permission for names that start with \"amqproute.\": %w", ErrRefused, err)
}

func (r *run) connectAndLock(ctx context.Context) error {
	conn, err := r.dialer.Dial(ctx)
	if err != nil {
		return err
	}
	if r.conn != nil {
		r.conn.Close()
	}
	r.conn, r.kept = conn, &keptConn{conn: conn}
	return lock.Wait(ctx, conn, lockName, func() { r.log.Warn("waiting for another apply to finish", "vhost", r.vhost) })
}

// checkAhead makes every check that can be made before the first change.
func (r *run) checkAhead(ctx context.Context, d *comparison) error {
	if err := r.checkSupport(ctx, d); err != nil {
		return err
	}
	if err := r.weighMigrations(ctx, d); err != nil {
		return err
	}
	if err := r.obstacles(d); err != nil {
		return err
	}
	if err := r.tryUnusual(ctx, slices.Collect(d.plan.all)); err != nil {
		return err
	}
	if err := refusal(d.plan.Unsupported()); err != nil {
		return err
	}
	if err := r.checkTrimming(d); err != nil {
		return err
	}
	migrates := len(d.plan.Migrations()) > 0
	if migrates && r.opts.Confirm != nil {
		if err := r.opts.Confirm(d.plan); err != nil {
			return err
		}
	}
	if migrates || r.opts.Prune && len(d.plan.removals(Queue)) > 0 {
		if err := r.checkAlarms(ctx); err != nil {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
	}
	return r.checkPaused(ctx, d)
}

// obstacles says why a plan cannot be carried out, if it cannot.
func (r *run) obstacles(d *comparison) error {
	reasons := d.plan.Hazards
	if removed := d.plan.removals(Policy); r.opts.Prune && len(removed) > 0 {
		reasons, _ = d.futurePolicies(removed).conflicts(r.topo)
	}
	for _, c := range d.plan.Changes {
		if c.Refusal != "" {
			reasons = append(reasons, c.Object()+": "+c.Refusal)
		} else if !r.opts.allows(c.Needs) {
			reasons = append(reasons, fmt.Sprintf("%s is needed to %s", c.Needs, c))
		}
	}
	return refusal(reasons)
}

func refusal(reasons []string) error {
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("%w:%s", ErrRefused, list(reasons))
}

// carryOut adds, then migrates, then removes, so that every message has its new
// path before the old one goes.
func (r *run) carryOut(ctx context.Context, d *comparison) (*Plan, error) {
	if len(d.plan.Hazards) > 0 { // they pass only if the policies at fault are to be pruned
		if err := r.removePolicies(ctx, d); err != nil {
			return nil, err
		}
	}
	if err := r.create(ctx, additions(d.plan)); err != nil {
		return nil, err
	}
	if len(supersededBindings(d.plan)) > 0 && len(d.plan.Migrations()) > 0 { // or they would double messages until it ends
		var err error
		if d, err = r.readBack(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.migrate(ctx, d); err != nil {
		return nil, err
	}
	d, err := r.readBack(ctx)
	if err != nil {
		return nil, err
	}
	var busy []Change
	if r.opts.allows(FlagPruneBindings) && len(r.work(d.plan)) > 0 {
		pruned := d.plan
		if busy, err = r.prune(ctx, d); err != nil {
			return nil, err
		}
		if d, err = r.readBack(ctx); err != nil {
			return nil, err
		}
		if r.opts.Prune {
			d.plan.Extra = filter(pruned.Extra, func(c Change) bool { return c.Action == Keep })
		}
	}
	return d.plan, verdict(d.plan, busy)
}

func (r *run) migrate(ctx context.Context, d *comparison) error {
	var queues []Change
	for _, c := range d.plan.Migrations() {
		if c.Kind == Queue {
			queues = append(queues, c)
		} else if err := r.finish(c, r.migrateExchange(ctx, c)); err != nil {
			return err
		}
	}
	return r.migrateQueues(ctx, d, queues)
}

// readBack compares again, after adding what is then missing: the new bindings
// of a migrated object, or an auto-delete exchange that lost its last binding.
// It also removes the generated bindings that others have superseded.
func (r *run) readBack(ctx context.Context) (*comparison, error) {
	d, err := r.compareAgain(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the broker back: %w", err)
	}
	missing := filter(additions(d.plan), func(c Change) bool { return c.Action == Create })
	if len(missing) > 0 {
		if err := r.create(ctx, missing); err != nil {
			return nil, err
		}
		if d, err = r.compareAgain(ctx); err != nil {
			return nil, err
		}
	}
	return r.removeSuperseded(ctx, d)
}

func verdict(left *Plan, busy []Change) error {
	var problems []string
	for _, c := range left.Changes {
		problems = append(problems, "yet to "+c.String())
	}
	if problems = append(problems, left.Hazards...); len(problems) > 0 {
		return fmt.Errorf("%w:%s", ErrMismatch, list(problems))
	}
	for _, c := range busy {
		problems = append(problems, c.Object()+": "+c.Note)
	}
	if len(problems) > 0 {
		return fmt.Errorf("%w:%s", ErrInUse, list(problems))
	}
	return nil
}

// finish records a change as made, or adds to its error what was being done.
func (r *run) finish(c Change, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", c.Action, c.Object(), err)
	}
	c.Needs, c.Note = "", ""
	r.mu.Lock()
	r.done = append(r.done, c)
	r.mu.Unlock()
	r.report(c, StepDone)
	return nil
}

func (r *run) report(c Change, step Step) {
	if r.opts.Progress != nil {
		r.opts.Progress(c, step)
	}
}

// list puts each item on an indented line of its own.
func list(items []string) string {
	text := "\n  " + strings.Join(items[:min(len(items), maxListed)], "\n  ")
	if len(items) > maxListed {
		text += fmt.Sprintf("\n  and %d more", len(items)-maxListed)
	}
	return text
}
