package topology

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a file with a time zone must load in an image that has no zone files

	cron "github.com/netresearch/go-cron"
)

var scheduleKeys = []string{"cron", "every", "timezone", "task", "args", "kwargs", "ignore"}

var cronParser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom)

// ParseCron reads five cron fields, or a word such as @daily. As in Unix cron,
// a day matches if either its day of the month or its weekday does. The result
// works in the time zone of the time that is passed to its Next.
func ParseCron(spec string) (cron.Schedule, error) {
	spec = strings.TrimSpace(spec)
	switch {
	case strings.Contains(spec, "TZ="):
		return nil, errors.New("the time zone belongs in timezone, not in the cron expression")
	case strings.HasPrefix(spec, "@every"):
		return nil, errors.New("an interval belongs in every, not in the cron expression")
	}
	schedule, err := cronParser.Parse(spec)
	if err != nil {
		return nil, fmt.Errorf("%q is not a cron expression: %w", spec, err)
	}
	beforeLeapDay := time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)
	if schedule.Next(beforeLeapDay).IsZero() {
		return nil, fmt.Errorf("%q names no date that exists", spec)
	}
	return schedule, nil
}

func decodeSchedule(e entry) *Schedule {
	m := e.mapping("a schedule", scheduleKeys)
	m.exclusive("cron", "every")
	if !m.get("cron").present() && !m.get("every").present() {
		e.lacks("a schedule needs cron or every", `add cron: "0 3 * * *" or every: 30s`)
	}
	s := &Schedule{
		Origin:   m.origin(e.name.position()),
		Name:     e.key,
		Every:    m.get("every").duration(time.Millisecond),
		Location: time.UTC,
		Task:     m.require(e.value, "a schedule", "task", "NAME").name(),
		Kwargs:   m.get("kwargs").freeMapping(true),
	}
	if _, ok := parsed(m.get("cron"), ParseCron, `"0 3 * * *"`); ok {
		s.Cron, _ = m.get("cron").text()
	}
	if location, ok := parsed(m.get("timezone"), ParseZone, "Europe/Paris"); ok {
		s.Location = location
	}
	for _, v := range m.get("args").list() {
		s.Args = append(s.Args, v.free(true))
	}
	return s
}

// ParseZone reads the name of a time zone, such as Europe/Paris. An empty one is UTC.
func ParseZone(name string) (*time.Location, error) {
	if name == "Local" {
		return nil, errors.New("schedulers on different machines would disagree on what Local means")
	}
	return time.LoadLocation(name)
}
