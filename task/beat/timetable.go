package beat

import (
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/amqproute/amqproute/topology"
)

// A timetable returns the first firing strictly after a time, or the zero time if there is none.
type timetable func(after time.Time) time.Time

func intervalTimes(every time.Duration) timetable {
	step := every.Milliseconds()
	return func(after time.Time) time.Time {
		return time.UnixMilli((after.UnixMilli()/step + 1) * step).UTC()
	}
}

func cronTimes(spec, zone string) (timetable, error) {
	schedule, err := topology.ParseCron(spec)
	if err != nil {
		return nil, err
	}
	location, err := topology.ParseZone(zone)
	if err != nil {
		return nil, err
	}
	const allHours = 1<<24 - 1
	fields, ok := schedule.(*cron.SpecSchedule)
	return wallClock{schedule, location, ok && fields.Hour&allHours == allHours}.next, nil
}

// wallClock reads a cron expression on the clocks of a place. An expression
// that names hours fires once if the clocks repeat its time, and at the jump if
// they skip it. One that fires in every hour just follows the clocks.
type wallClock struct {
	schedule cron.Schedule
	location *time.Location
	hourly   bool
}

// next walks through the spans in which the offset from UTC stays the same, so
// that the expression is only ever evaluated on a clock that does not jump.
func (w wallClock) next(after time.Time) time.Time {
	for inside := after.In(w.location); ; {
		start, end := inside.ZoneBounds()
		if !end.IsZero() && !end.After(inside) { // as on the last day of a leap year, in zones given by rule
			end = inside.Add(24 * time.Hour)
		}
		if repeatedUntil := start.Add(-jumpAt(start)); !w.hourly && after.Before(repeatedUntil) {
			after = repeatedUntil.Add(-time.Nanosecond)
		}
		_, offset := inside.Zone()
		at := w.schedule.Next(after.In(time.FixedZone("", offset)))
		switch {
		case at.IsZero():
			return at
		case end.IsZero() || at.Before(end):
			return at.In(w.location)
		case !w.hourly && at.Before(end.Add(jumpAt(end))):
			return end
		}
		inside, after = end, end.Add(-time.Nanosecond)
	}
}

// jumpAt returns how far the clocks go forward at t.
func jumpAt(t time.Time) time.Duration {
	_, before := t.Add(-time.Second).Zone()
	_, after := t.Zone()
	return time.Duration(after-before) * time.Second
}

// latest returns the last firing up to limit, given that first is one of them.
func (next timetable) latest(first, limit time.Time) time.Time {
	// Halve the span, since a long outage holds too many firings to count through.
	for limit.After(first) {
		middle := first.Add(limit.Sub(first) / 2)
		if at := next(middle); at.IsZero() || at.After(limit) {
			limit = middle
		} else {
			first = at
		}
	}
	return first
}
