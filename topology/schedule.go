package topology

import (
	"errors"
	"time"
	_ "time/tzdata" // a file with a time zone must load in an image that has no zone files
)

var scheduleKeys = []string{"cron", "every", "timezone", "task", "args", "kwargs", "ignore"}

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
