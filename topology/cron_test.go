package topology_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology"
)

func TestCronMistakesGetAdvice(t *testing.T) {
	t.Parallel()
	for spec, want := range map[string]string{
		"0 8 monday * *":             `"monday" is a weekday, and stands in the place of the day of the month`,
		"0 8 * * january":            `"january" is a month`,
		"0 8 * * sunrise":            "a name such as monday",
		"0 noon * * *":               "a number from 0 to 23",
		"0 24 * * *":                 "the hour is 24, and must be from 0 to 23",
		"0 8 * * mon, tue":           "5 fields",
		"*/90 * * * *":               "every takes any interval",
		"*/0 * * * *":                "from 1 to 60",
		"1- * * * *":                 "must be like",
		"0 0 30 february *":          "no date that exists",
		"crontab(minute=0, hour=12)": "as five fields",
	} {
		_, err := topology.ParseCron(spec)
		require.ErrorContains(t, err, want, spec)
	}
}
