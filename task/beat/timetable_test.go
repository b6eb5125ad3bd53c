package beat

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology"
)

func at(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse(time.RFC3339, text)
	require.NoError(t, err)
	return parsed
}

func TestFirings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, cron, zone, after string
		want                    []string
	}{
		{"a skipped time fires at the jump", "30 2 * * *", "Europe/Paris", "2027-03-27T12:00:00Z",
			[]string{"2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"}},
		{"several skipped times fire once", "*/20 2,3 * * *", "Europe/Paris", "2027-03-27T12:00:00Z",
			[]string{"2027-03-28T03:00:00+02:00", "2027-03-28T03:20:00+02:00"}},
		{"a repeated time fires once", "30 2 * * *", "Europe/Paris", "2027-10-30T12:00:00Z",
			[]string{"2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"}},
		{"also when asked within the repeated hour", "30 2 * * *", "Europe/Paris", "2027-10-31T02:10:00+01:00",
			[]string{"2027-11-01T02:30:00+01:00"}},
		{"the end of the repeated hour", "0 3 * * *", "Europe/Paris", "2027-10-30T12:00:00Z",
			[]string{"2027-10-31T03:00:00+01:00", "2027-11-01T03:00:00+01:00"}},
		{"hourly goes on through the repeated hour", "30 * * * *", "America/New_York", "2027-11-07T01:00:00-04:00",
			[]string{"2027-11-07T01:30:00-04:00", "2027-11-07T01:30:00-05:00", "2027-11-07T02:30:00-05:00"}},
		{"hourly adds nothing for the skipped hour", "30 * * * *", "America/New_York", "2027-03-14T01:00:00-05:00",
			[]string{"2027-03-14T01:30:00-05:00", "2027-03-14T03:30:00-04:00"}},
		{"a day with no midnight", "@daily", "America/Sao_Paulo", "2018-11-03T12:00:00Z",
			[]string{"2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"}},
		{"a jump of half an hour", "15 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00:00Z",
			[]string{"2027-10-03T02:30:00+11:00", "2027-10-04T02:15:00+11:00"}},
		{"a skipped day", "0 9 * * *", "Pacific/Apia", "2011-12-29T10:00:00-10:00",
			[]string{"2011-12-31T00:00:00+14:00", "2011-12-31T09:00:00+14:00"}},
		{"the last day of a leap year", "0 12 * * *", "Europe/Paris", "2040-12-30T13:00:00Z",
			[]string{"2040-12-31T12:00:00+01:00", "2041-01-01T12:00:00+01:00"}},
		{"day of month or weekday", "0 0 13 * fri", "", "2027-01-02T00:00:00Z",
			[]string{"2027-01-08T00:00:00Z", "2027-01-13T00:00:00Z", "2027-01-15T00:00:00Z"}},
		{"leap days", "0 0 29 2 *", "Europe/Paris", "2027-01-02T00:00:00Z",
			[]string{"2028-02-29T00:00:00+01:00", "2032-02-29T00:00:00+01:00"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			var got []string
			for _, firing := range (Entry{Cron: c.cron, Timezone: c.zone}).Next(at(t, c.after), len(c.want)) {
				got = append(got, firing.Format(time.RFC3339))
			}
			require.Equal(t, c.want, got)
		})
	}
}

func TestADailyScheduleFiresOnceEachDay(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{"Europe/Dublin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca", "Antarctica/Troll"} {
		for _, cron := range []string{"0 0 * * *", "30 0 * * *", "45 1 * * *", "0 2 * * *", "15 2 * * *", "30 23 * * *"} {
			firings := Entry{Cron: cron, Timezone: zone}.Next(at(t, "2027-01-01T00:00:00Z"), 800)
			require.Len(t, firings, 800)
			for i, firing := range firings {
				require.Equal(t, firings[0].AddDate(0, 0, i).Add(12*time.Hour-time.Duration(firings[0].Hour())*time.Hour).Format(time.DateOnly),
					firing.Format(time.DateOnly), "%s in %s", cron, zone)
			}
		}
	}
}

func TestIntervalsCountFromTheEpoch(t *testing.T) {
	t.Parallel()
	got := Entry{Every: 15 * time.Minute}.Next(at(t, "2027-03-28T02:45:00+02:00"), 2)
	require.Equal(t, []time.Time{at(t, "2027-03-28T01:00:00Z"), at(t, "2027-03-28T01:15:00Z")}, got)
}

func TestLatestAgreesWithCounting(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for _, e := range []Entry{{Every: 7 * time.Minute}, {Cron: "30 2 * * *", Timezone: "Europe/Paris"}, {Cron: "*/5 9-17 * * mon"}} {
		require.NoError(t, e.compile())
		firings := e.Next(at(t, "2027-03-01T00:00:00Z"), 500)
		for i := range len(firings) - 1 {
			limit := firings[i].Add(time.Duration(i%2) * time.Duration(random.Int64N(int64(firings[i+1].Sub(firings[i])))))
			require.WithinDuration(t, firings[i], e.times.latest(firings[0], limit), 0)
		}
	}
}

func TestTaskIDIsFixed(t *testing.T) {
	t.Parallel()
	// As Python's uuid.uuid5(uuid.NAMESPACE_URL, "amqproute:beat:nightly:report.sales:1798855200000") gives.
	f := Firing{Entry: Entry{Name: "nightly", Task: "report.sales"}, At: at(t, "2027-01-02T03:00:00+01:00")}
	require.Equal(t, "436bc49f-60b7-5680-8f6a-49b12ac80c1a", f.TaskID())
}

func TestArgumentsKeepTheirTypes(t *testing.T) {
	t.Parallel()
	topo, err := topology.Parse("topology.yaml", []byte(`
queues: {jobs: {}}
routes: [{task: "#", queue: jobs}]
schedules:
  s: {every: 1s, task: t, args: [2, 2.0, 9007199254740993, null], kwargs: {a: [1.0]}}`))
	require.NoError(t, err)
	e := fileEntries(topo)[0]
	require.Equal(t, json.RawMessage(`[2,2.0,9007199254740993,null]`), e.Args)
	require.Equal(t, json.RawMessage(`{"a":[1.0]}`), e.Kwargs)
}
