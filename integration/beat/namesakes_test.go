//go:build unix

package beat_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/integration/clitest"
	"github.com/amqproute/amqproute/internal/testbed"
)

// applications is a shell with a Redis and no broker. The files a and b share no queue, and c has the queue of a.
type applications struct {
	*clitest.Shell
	t        *testing.T
	redisURL string
}

func newApplications(t *testing.T) *applications {
	t.Parallel()
	url := testbed.NewRedis(t).URL
	s := &applications{clitest.New(t, "AMQPROUTE_RESULTS="+url), t, url}
	s.define("a", "a", "report")
	s.define("b", "b", "report")
	s.define("c", "a", "backup")
	return s
}

// define writes a file whose schedule "nightly" sends a task to a queue.
func (s *applications) define(file, queue, task string) {
	s.Write(file+".yaml", fmt.Sprintf("queues: {%s: {}}\nroutes: [{task: '#', queue: %[1]s}]\nschedules: {nightly: {every: 1d, task: %s}}\n", queue, task))
}

// as runs a schedule command with a file, or with none.
func (s *applications) as(file, line string) clitest.Result {
	args := strings.Fields("schedule " + line)
	if file != "" {
		args = append(args, "-f", file+".yaml")
	}
	return s.Run(args...)
}

// want compares a file's list with text such as "digest:mail nightly:report:paused".
func (s *applications) want(file, want string) {
	s.t.Helper()
	var got []string
	for _, e := range clitest.Lines[listed](s.as(file, "list --json").OK()) {
		require.Empty(s.t, e.Problem)
		got = append(got, e.Name+":"+e.Task+map[bool]string{true: ":paused"}[e.Paused])
	}
	require.Equal(s.t, want, strings.Join(got, " "), file)
}

func TestPauseAndResumeKeepToOneApplication(t *testing.T) {
	s := newApplications(t)
	s.as("a", "pause nightly").OK()
	s.want("a", "nightly:report:paused")
	s.want("b", "nightly:report")
	s.want("c", "nightly:backup")

	s.as("b", "pause nightly").OK()
	s.as("c", "resume nightly").OK()
	s.as("", "resume nightly").Fails("--file")
	s.as("a", "resume nightly").OK()
	s.want("a", "nightly:report")
	s.want("b", "nightly:report:paused")

	s.Write("b.yaml", "queues: {b: {}, new: {}}\nroutes: [{task: '#', queue: new}]\nschedules: {nightly: {every: 2d, task: report}}\n")
	s.want("b", "nightly:report:paused")
	s.as("b", "resume nightly").OK()
	s.want("b", "nightly:report")
}

func TestEachApplicationHasItsOwnEntryOfAName(t *testing.T) {
	s := newApplications(t)
	s.as("a", "add digest mail --every 1h").OK()
	for _, command := range []string{"pause", "resume", "remove"} {
		s.as("b", command+" digest").Fails("another file", `queue "a"`)
	}
	require.Contains(t, s.as("b", "list").OK().Stderr, "other queues: a.")

	s.as("b", "add digest sms --every 1h").OK()
	s.as("b", "add digest push --every 2h --replace").OK()
	s.as("b", "pause digest").OK()
	s.as("", "remove digest").Fails("--file")
	s.want("a", "digest:mail nightly:report")
	s.want("b", "digest:push:paused nightly:report")
	s.want("", "digest:mail digest:push:paused")

	s.as("a", "remove digest").OK()
	s.want("b", "digest:push:paused nightly:report")
	s.define("b", "renamed", "report")
	s.as("b", "add digest push --every 2h --replace --added-for b").OK()
	s.want("b", "digest:push:paused nightly:report")
	s.want("", "digest:push:paused")
}

func TestAnEntryLeavesTheScheduleOfThatNameInAnotherFileAlone(t *testing.T) {
	s := newApplications(t)
	s.Write("b.yaml", "queues: {b: {}}\nroutes: [{task: '#', queue: b}]\n")
	s.as("a", "pause nightly").OK()
	s.as("b", "resume nightly").Fails("no such schedule")
	s.as("b", "add nightly sms --every 1h").OK()
	s.want("a", "nightly:report:paused")
	s.as("b", "pause nightly").OK()
	s.want("c", "nightly:backup")
	s.as("b", "remove nightly").OK()
	s.want("a", "nightly:report:paused")
}

func TestRecordsOfTheFirstReleaseKeepTheirMeaning(t *testing.T) {
	s := newApplications(t)
	options, err := redis.ParseURL(s.redisURL)
	require.NoError(t, err)
	client := redis.NewClient(options)
	defer client.Close()
	require.NoError(t, client.HSet(t.Context(), "amqproute:beat:{%2F}",
		"nightly", `{"version":1,"paused":true,"since":"2027-01-01T00:00:00Z"}`,
		"digest", `{"version":1,"every_ms":1000,"task":"mail","queues":["a"],"paused":true,"since":"2027-01-01T00:00:00Z"}`,
		"shared", `{"version":1,"every_ms":1000,"task":"any","since":"2027-01-01T00:00:00Z"}`).Err())
	s.want("a", "digest:mail:paused nightly:report:paused shared:any")
	s.want("b", "nightly:report:paused shared:any")

	s.as("a", "resume nightly").OK()
	s.as("a", "resume digest").OK()
	s.want("a", "digest:mail nightly:report shared:any")
	s.want("b", "nightly:report:paused shared:any")
	s.as("", "resume nightly").OK()
	s.want("b", "nightly:report shared:any")
}

func TestSchedulersFollowOnlyTheirOwnPausesAndEntries(t *testing.T) {
	t.Parallel()
	s := newScene(t, strings.NewReplacer("  spare: {}\n", "", "  - {task: \"spare.*\", queue: spare}\n", "").Replace(ticking))
	s.Env = append(s.Env, "AMQPROUTE_RESULTS="+testbed.NewRedis(t).URL)
	s.Write("third.yaml", spareOnly)
	s.Run("apply", "-f", "third.yaml").OK()
	s.Run("schedule", "add", "extra", "spare.extra", "--every", "200ms", "-f", "third.yaml").OK()
	s.Run("schedule", "add", "extra", "job.extra", "--every", "200ms").OK()
	s.Run("schedule", "pause", "tick", "-f", "third.yaml").OK()
	s.join()
	s.join("-f", "third.yaml")
	s.wantEachTickOnce("tick", "extra")
	require.NotContains(t, append(s.awaitSpare("extra"), s.awaitSpare("extra")...), "tick")

	s.Run("schedule", "pause", "tick").OK()
	s.Run("schedule", "resume", "tick", "-f", "third.yaml").OK()
	s.awaitSpare("tick")
	s.awaitSilence("tick", "extra")
}
