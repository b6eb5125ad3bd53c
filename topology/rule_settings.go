package topology

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/amqproute/amqproute/routing"
	"github.com/amqproute/amqproute/topology/internal/arg"
)

// setting describes a queue argument that RabbitMQ knows.
type setting struct {
	// takenBy lists the queue types that act on it, and ignoredBy those that accept
	// it and do nothing. The others refuse it.
	takenBy, ignoredBy []QueueType
	form               form
}

// form describes the values that a setting may have.
type form struct {
	description string
	accepts     func(any) bool
}

func wholeForm(least, most int64) form {
	description := fmt.Sprintf("a whole number from %d to %d", least, most)
	if most == math.MaxInt64 {
		description = fmt.Sprintf("a whole number, %d or more", least)
	}
	return form{description, func(v any) bool { n, ok := v.(int64); return ok && n >= least && n <= most }}
}

func wordForm(words ...string) form {
	return form{"one of " + strings.Join(words, ", "), func(v any) bool { s, _ := v.(string); return slices.Contains(words, s) }}
}

var age = regexp.MustCompile(`^[0-9]+[YMDhms]$`)

var (
	textForm  = form{"a text", func(v any) bool { _, ok := v.(string); return ok }}
	truthForm = form{"true or false", func(v any) bool { _, ok := v.(bool); return ok }}
	ageForm   = form{"a number and one of Y, M, D, h, m or s, such as 7D", func(v any) bool { s, _ := v.(string); return age.MatchString(s) }}
	countForm = wholeForm(0, math.MaxInt64)
	sizeForm  = wholeForm(1, math.MaxInt64)

	allTypes    = []QueueType{Quorum, Classic, Stream}
	notStream   = []QueueType{Quorum, Classic}
	notQuorum   = []QueueType{Classic, Stream}
	onlyQuorum  = []QueueType{Quorum}
	onlyClassic = []QueueType{Classic}
	onlyStream  = []QueueType{Stream}
)

var settings = map[string]setting{
	arg.QueueType:                     {allTypes, nil, textForm},
	arg.TTL:                           {notStream, nil, wholeForm(0, maxTTL.Milliseconds())},
	arg.Expires:                       {notStream, nil, wholeForm(1, maxTTL.Milliseconds())},
	arg.MaxLength:                     {notStream, nil, countForm},
	arg.MaxBytes:                      {allTypes, nil, countForm},
	arg.Overflow:                      {notStream, nil, wordForm(overflowModes...)},
	arg.SingleActive:                  {notStream, nil, truthForm},
	arg.DeadExchange:                  {notStream, nil, textForm},
	arg.DeadKey:                       {notStream, nil, textForm},
	arg.DeadStrategy:                  {onlyQuorum, nil, wordForm(deadStrategies...)},
	arg.DeliveryLimit:                 {onlyQuorum, nil, wholeForm(-1, math.MaxInt64)},
	arg.MaxPriority:                   {onlyClassic, nil, wholeForm(0, math.MaxUint8)},
	arg.ConsumerTimeout:               {notStream, onlyStream, countForm},
	"x-queue-leader-locator":          {allTypes, nil, wordForm("client-local", "balanced", "random", "least-leaders", "min-masters")},
	"x-queue-master-locator":          {onlyClassic, nil, textForm},
	"x-queue-mode":                    {onlyClassic, nil, wordForm("default", "lazy")},
	"x-queue-version":                 {onlyClassic, nil, wholeForm(1, 2)},
	"x-quorum-initial-group-size":     {onlyQuorum, nil, sizeForm},
	"x-quorum-target-group-size":      {onlyQuorum, notQuorum, sizeForm},
	"x-max-in-memory-length":          {nil, onlyQuorum, countForm},
	"x-max-in-memory-bytes":           {nil, onlyQuorum, countForm},
	"x-consumer-disconnected-timeout": {onlyQuorum, notQuorum, countForm},
	arg.DelayedRetryType:              {onlyQuorum, notQuorum, wordForm(arg.RetryDisabled, arg.RetryAll, arg.RetryFailed, arg.RetryReturned)},
	"x-delayed-retry-min":             {onlyQuorum, notQuorum, countForm},
	"x-delayed-retry-max":             {onlyQuorum, notQuorum, countForm},
	"x-max-age":                       {onlyStream, nil, ageForm},
	"x-stream-max-segment-size-bytes": {onlyStream, nil, countForm},
	"x-stream-filter-size-bytes":      {onlyStream, notStream, wholeForm(16, math.MaxUint8)},
	"x-initial-cluster-size":          {onlyStream, nil, sizeForm},
}

// checkSettings reports what the broker would refuse to declare.
func (r *report) checkSettings(t *Topology) {
	for _, e := range t.Exchanges {
		r.checkReserved(&e.Origin, e.Name, e.External)
		if alternate := e.Arguments[arg.Alternate]; alternate != nil && !textForm.accepts(alternate) {
			r.fail(&e.Origin, argumentKey(arg.Alternate), ruleRefused, arg.Alternate+" must be a text", "write alternate: NAME instead")
		}
	}
	for _, q := range t.Queues {
		r.checkReserved(&q.Origin, q.Name, q.External)
		r.checkQueueType(q)
		if !q.External {
			r.checkQueueArguments(q)
		}
	}
	for _, b := range t.allBindings() {
		kind, _ := t.kindOf(b.Exchange)
		mode, form := b.Arguments[arg.Match], wordForm(matchModes...)
		if kind == routing.Headers && !reported(mode) && !form.accepts(mode) {
			r.fail(&b.Origin, argumentKey(arg.Match), ruleRefused, arg.Match+" must be "+form.description, "write match: all or match: any")
		}
	}
	for _, route := range t.Routes {
		if e, ok := t.exchanges[route.Exchange]; ok && e.Internal {
			r.fail(&route.Origin, "exchange", ruleRefused, fmt.Sprintf("exchange %q is internal, so nothing can publish to it", e.Name),
				"route to an exchange that is bound to it, or remove internal")
		}
	}
}

// reported tells whether a value is what decoding leaves in place of a wrong one.
func reported(v any) bool { return v == nil || v == "" }

func (r *report) checkReserved(o *Origin, name string, external bool) {
	if strings.HasPrefix(name, "amq.") && !external {
		r.fail(o, "", ruleRefused, "RabbitMQ keeps names that begin with amq. for itself", "rename it, or add external: true if it exists")
	}
}

func (r *report) checkQueueType(q *Queue) {
	if q.Type != Classic && !q.External {
		if !q.Durable {
			r.fail(&q.Origin, "durable", ruleRefused, fmt.Sprintf("a %s queue is always durable", q.Type), "remove durable, or add type: classic")
		}
		if q.AutoDelete {
			r.fail(&q.Origin, "auto_delete", ruleRefused, fmt.Sprintf("a %s queue cannot delete itself", q.Type),
				"remove auto_delete, or add type: classic")
		}
	}
	if q.Type == Stream && len(q.Retry.Delays) > 0 {
		r.fail(&q.Origin, "retry", ruleRefused, "a stream cannot retry: the message would be appended again, for every reader",
			"write retry: none on the stream, or make it a quorum queue")
	}
	if q.Type == Stream && q.DeadLetter.Mode != None {
		r.fail(&q.Origin, "dead_letter", ruleRefused, "a stream cannot dead-letter", "write dead_letter: none on the stream")
	}
}

func (r *report) checkQueueArguments(q *Queue) {
	for _, name := range slices.Sorted(maps.Keys(q.Arguments)) {
		s, known := settings[name]
		content, key := q.Arguments[name], argumentKey(name)
		switch {
		case !known || reported(content) || q.Type == Stream && q.DeadLetter.Mode != None && strings.HasPrefix(name, "x-dead-letter-"):
		case !slices.Contains(s.takenBy, q.Type) && !slices.Contains(s.ignoredBy, q.Type):
			fix := "remove it"
			if len(s.takenBy) > 0 {
				fix = fmt.Sprintf("remove it (`unset` withholds a default), or write type: %s", s.takenBy[0])
			}
			r.fail(&q.Origin, key, ruleRefused, fmt.Sprintf("queue %q is a %s queue, which refuses %s", q.Name, q.Type, name), fix)
		case !s.form.accepts(content):
			r.fail(&q.Origin, key, ruleRefused, fmt.Sprintf("RabbitMQ refuses this value for %s", name), "write "+s.form.description)
		}
	}
	if q.Type == Quorum && q.Arguments[arg.Overflow] == arg.RejectPublishDead {
		r.fail(&q.Origin, argumentKey(arg.Overflow), ruleRefused,
			"a quorum queue accepts reject-publish-dlx, and then drops its oldest messages instead", "write overflow: reject-publish, or type: classic")
	}
	if q.Arguments[arg.DeadKey] != nil && q.Arguments[arg.DeadExchange] == nil {
		r.fail(&q.Origin, argumentKey(arg.DeadKey), ruleRefused, "RabbitMQ refuses a dead-letter key without a dead-letter exchange",
			"write dead_letter: {exchange: NAME, key: KEY}")
	}
}
