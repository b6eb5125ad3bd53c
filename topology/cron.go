package topology

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

var cronParser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom)

// ParseCron reads five cron fields, or a word such as @daily. Months and
// weekdays may be named, in full or by three or more letters. As in Unix cron,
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
	var schedule cron.Schedule
	numeric, err := numericCron(spec)
	if err == nil {
		schedule, err = cronParser.Parse(numeric)
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a cron expression: %w", spec, err)
	}
	beforeLeapDay := time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)
	if schedule.Next(beforeLeapDay).IsZero() {
		return nil, fmt.Errorf("%q names no date that exists", spec)
	}
	return schedule, nil
}

// cronField describes one of the five fields. Its values repeat after count of them.
type cronField struct {
	name         string
	first, count int
	names        []string // of the values, from the first
}

var cronFields = []cronField{
	{name: "minute", count: 60},
	{name: "hour", count: 24},
	{name: "day of the month", first: 1, count: 31},
	{name: "month", first: 1, count: 12, names: strings.Fields(
		"january february march april may june july august september october november december")},
	{name: "weekday", count: 7, names: strings.Fields("sunday monday tuesday wednesday thursday friday saturday")},
}

const cronOrder = "minute, hour, day of the month, month and weekday"

// cronTerm matches one item of a field's list: its start, and the end and step that it may have.
var cronTerm = regexp.MustCompile(`^([*?]|\w+)(?:-(\w+))?(?:/(\d{1,9}))?$`)

// numericCron rewrites what Celery's crontab takes and the cron library refuses or reads differently.
func numericCron(spec string) (string, error) {
	fields := strings.Fields(spec)
	switch {
	case strings.Contains(spec, "crontab"):
		return "", errors.New("write the values of Celery's crontab as five fields: " + cronOrder + ", with * for those that it leaves out")
	case len(fields) != len(cronFields):
		return spec, nil // a word such as @daily, or a mistake that the library explains
	}
	for i, field := range cronFields {
		terms := strings.FieldsFunc(fields[i], func(r rune) bool { return r == ',' })
		for j, term := range terms {
			var err error
			if terms[j], err = field.numeric(term); err != nil {
				return "", err
			}
		}
		fields[i] = strings.Join(terms, ",")
	}
	return strings.Join(fields, " "), nil
}

func (f cronField) numeric(term string) (string, error) {
	parts := cronTerm.FindStringSubmatch(term)
	if parts == nil {
		return "", fmt.Errorf("the %s is %q, and must be like 5, 1-5, */2 or *", f.name, term)
	}
	from, to, step := f.first, f.first+f.count-1, 1
	if parts[3] != "" {
		step, _ = strconv.Atoi(parts[3]) // the pattern has checked it
	}
	span := parts[1]
	if span != "*" && span != "?" {
		var err error
		if from, err = f.value(parts[1]); err != nil {
			return "", err
		}
		span = strconv.Itoa(from)
		if parts[2] != "" {
			if to, err = f.value(parts[2]); err != nil {
				return "", err
			}
			span += "-" + strconv.Itoa(to)
		}
	}
	switch {
	case parts[3] == "":
		return span, nil
	case step < 1 || step > f.count:
		return "", fmt.Errorf("the step of the %s is from 1 to %d, since its count starts again after that; every takes any interval", f.name, f.count)
	case step == 1 || parts[2] == "" && span != "*" && span != "?":
		return span + "/" + parts[3], nil
	}
	return f.list(from, to, step), nil
}

// list spells out a range with a step. The library refuses */60, and counts Sunday twice in fri-tue/2.
func (f cronField) list(from, to, step int) string {
	if to < from {
		to += f.count
	}
	var values []string
	for v := from; v <= to; v += step {
		values = append(values, strconv.Itoa(f.first+(v-f.first)%f.count))
	}
	return strings.Join(values, ",")
}

// value reads a number or a name.
func (f cronField) value(word string) (int, error) {
	last := f.first + f.count - 1
	if n, err := strconv.Atoi(word); err == nil {
		if n < f.first || n > max(last, 7) { // Sunday is 0 or 7
			return 0, fmt.Errorf("the %s is %d, and must be from %d to %d", f.name, n, f.first, last)
		}
		return n, nil
	}
	if i := f.index(word); i >= 0 {
		return f.first + i, nil
	}
	for _, other := range cronFields {
		if other.index(word) >= 0 {
			return 0, fmt.Errorf("%q is a %s, and stands in the place of the %s: the order is %s, unlike that of Celery's crontab",
				word, other.name, f.name, cronOrder)
		}
	}
	if f.names != nil {
		return 0, fmt.Errorf("the %s is %q, and must be a number or a name such as %s", f.name, word, f.names[1])
	}
	return 0, fmt.Errorf("the %s is %q, and must be a number from %d to %d", f.name, word, f.first, last)
}

// index finds a name by its start, such as "tues", and also by forms such as "weds" and "Mondays".
func (f cronField) index(word string) int {
	start := strings.TrimSuffix(strings.ToLower(word), "s")
	return slices.IndexFunc(f.names, func(name string) bool { return len(start) >= 3 && strings.HasPrefix(name, start) })
}
