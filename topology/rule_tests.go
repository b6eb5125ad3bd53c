package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// checkTests runs the file's tests.
func (c *checker) checkTests() {
	queues := make(map[string]bool, len(c.objects.Queues))
	for _, q := range c.objects.Queues {
		queues[q.Name] = true
	}
	for _, test := range c.Tests {
		if _, known := c.router.Exchange(test.Exchange); !known && test.Exchange != "" {
			c.fail(&test.Origin, "exchange", ruleUnknownReference, fmt.Sprintf("there is no exchange %q", test.Exchange),
				c.suggest(test.Exchange, maps.Keys(c.exchanges), "name an exchange of the file"))
		} else if i := slices.IndexFunc(test.Reaches, func(name string) bool { return !queues[name] }); i >= 0 {
			c.fail(&test.Origin, "reaches", ruleUnknownReference, fmt.Sprintf("there is no queue %q", test.Reaches[i]),
				c.suggest(test.Reaches[i], maps.Keys(c.queues), "name a queue of the file"))
		} else {
			c.runTest(test)
		}
	}
}

func (c *checker) runTest(test *Test) {
	exchange, key, routed := test.Exchange, test.Key, true
	subject := fmt.Sprintf("the key %q on %q", key, exchange)
	if test.Task != "" {
		exchange, key, routed = c.router.Resolve(test.Task)
		subject = fmt.Sprintf("task %q", test.Task)
	}
	var got []string
	if routed {
		got = c.router.AppendQueues(nil, exchange, key, test.Headers)
	}
	var faults []string
	if missing := without(test.Reaches, got); len(missing) > 0 {
		faults = append(faults, "does not reach "+quoteAll(missing))
	}
	if extra := without(got, test.Reaches); len(extra) > 0 {
		faults = append(faults, "reaches "+quoteAll(extra)+", which the test does not list")
	}
	switch {
	case len(faults) == 0:
	case !routed:
		c.fail(&test.Origin, "reaches", ruleFailedTest, subject+" matches no route", "add a route for it")
	default:
		c.fail(&test.Origin, "reaches", ruleFailedTest, subject+" "+strings.Join(faults, ", and "),
			"correct the bindings or the test; `amqproute route` shows the path")
	}
}

func without(names, others []string) []string {
	sorted := slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
}

func (c *checker) checkSchedules() {
	for _, s := range c.Schedules {
		if exchange, key, routed := c.router.Resolve(s.Task); !routed {
			c.fail(&s.Origin, "task", ruleUnroutableSchedule, fmt.Sprintf("task %q matches no route", s.Task), "add a route for it")
		} else if c.fateOf(address{exchange, key}).lost {
			c.fail(&s.Origin, "task", ruleUnroutableSchedule, fmt.Sprintf("task %q reaches no queue", s.Task),
				fmt.Sprintf("bind a queue to %q so that it takes the key %q", exchange, key))
		}
		restricted := func(field string) bool { return field != "*" && field != "?" && field != "*/1" }
		if fields := strings.Fields(s.Cron); len(fields) == 5 && restricted(fields[2]) && restricted(fields[4]) {
			c.warn(&s.Origin, "cron", ruleDayOrWeekday,
				"this fires when either the day of the month or the weekday matches, as in cron, whereas Celery needs both",
				"make one of them *, or ignore this rule if either is meant")
		}
		if s.Every > 0 && s.has("timezone") {
			c.warn(&s.Origin, "timezone", ruleIgnoredSetting, "an interval has no time zone", "remove timezone, or use cron")
		}
	}
}
