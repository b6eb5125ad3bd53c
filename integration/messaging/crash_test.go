package messaging_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/topology"
)

const (
	envURL, envFile = "CRASHING_WORKER_URL", "CRASHING_WORKER_FILE"
	crashed         = 42
)

func TestMain(m *testing.M) {
	if url := os.Getenv(envURL); url != "" {
		if err := crashingWorker(url, os.Getenv(envFile)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// crashingWorker prints what it handles, and dies on message 5. The others
// take long enough to be under way when it does.
func crashingWorker(url, file string) error {
	topo, err := topology.Parse("topology.yaml", []byte("version: 1\n"+file))
	if err != nil {
		return err
	}
	c, err := consumer.New(consumer.Config{URL: url, Topology: topo, Idle: 300 * time.Millisecond})
	if err != nil {
		return err
	}
	c.Handle("work", func(_ context.Context, m *consumer.Message) error {
		if string(m.Body) == "5" {
			time.Sleep(5 * time.Millisecond)
			os.Exit(crashed)
		}
		time.Sleep(30 * time.Millisecond)
		_, err := fmt.Printf("%s\n", m.Body)
		return err
	})
	return c.Run(context.Background())
}

func TestAMessageThatKillsItsProcessIsParkedAndItsNeighboursAreHandled(t *testing.T) {
	t.Parallel()
	const marks, none = `^work\\.crash\\.`, "^$"
	for _, c := range []struct {
		settings, configure string
		mostCrashes         int
	}{
		{"concurrency: 8", marks, 8}, {"concurrency: 8, type: classic", marks, 8}, {"concurrency: 1, type: classic", marks, 8},
		{"concurrency: 8", none, 25}, {"concurrency: 1", none, 35}, {"concurrency: 8, type: classic", none, 25},
	} {
		settings := c.settings
		t.Run(settings+", configure "+c.configure, func(t *testing.T) {
			t.Parallel()
			file := workFile("prefetch: 20, " + settings)
			s := stage(t, file)
			messages := numbered(20)
			if settings == "concurrency: 1, type: classic" { // as if it was shovelled from a quorum queue
				messages[5].Headers = map[string]any{"x-delivery-count": 1}
			}
			must(t, s.pub.PublishBatch(t.Context(), messages))
			s.restrict(`{"configure": "` + c.configure + `", "write": "^work\\.", "read": "^work($|\\.crash\\.)"}`)
			handled, crashes := map[string]bool{}, 0
			s.until("all are handled or parked", func() bool {
				worker := exec.CommandContext(t.Context(), os.Args[0])
				worker.Env = append(os.Environ(), envURL+"="+s.url, envFile+"="+file)
				var stderr bytes.Buffer
				worker.Stderr = &stderr
				out, err := worker.Output()
				if worker.ProcessState.ExitCode() == crashed {
					crashes++
				} else if err != nil {
					t.Fatalf("%v: %s", err, &stderr)
				}
				for body := range strings.FieldsSeq(string(out)) {
					handled[body] = true
				}
				return crashes > c.mostCrashes || len(handled)+s.ready("work.dead") >= 20
			})
			if crashes > c.mostCrashes {
				t.Fatalf("still crashing after %d restarts", crashes)
			}
			t.Logf("%d crashes", crashes)
			equal(t, "handled", len(handled), 19)
			equal(t, "parked", string(s.parked("work.dead", "crashed", "process died", 0).Body), "5")
			equal(t, "others parked", s.ready("work.dead"), 0)
		})
	}
}

func TestReturnsWithoutACrashParkNothing(t *testing.T) {
	eachType(t, "", func(s *scene) {
		s.fill(1)
		s.giveBack(1, 25)
		for range 5 { // deploys that cut the handler short
			var seen diary
			c := s.consumer(consumer.Config{ShutdownTimeout: time.Millisecond})
			c.Handle("work", seen.handler(blocked(nil)))
			stop := s.run(c)
			equal(s, "attempt", seen.await(s, 1)[0].Attempt, 1)
			must(s, stop())
		}
		s.awaitReady("work", 1)
		equal(s, "parked", s.ready("work.dead"), 0)
	})
}

func TestSuspectsThatAreAlikeAreNotTakenForCrashes(t *testing.T) {
	t.Parallel()
	const alike = 8
	s := work(t, "concurrency: 8")
	for range alike {
		s.publish(publisher.Message{Task: "ping", ID: "same"})
	}
	s.giveBack(alike, 10)
	var seen diary
	s.handle("work", seen.handler(func(context.Context, *consumer.Message) error {
		time.Sleep(100 * time.Millisecond) // long enough for the others to find its mark
		return nil
	}))
	s.until("all are handled or parked", func() bool { return seen.len()+s.ready("work.dead") >= alike })
	equal(t, "parked", s.ready("work.dead"), 0)
}

func TestCleanRestartsMakeNoSuspects(t *testing.T) {
	t.Parallel()
	s := work(t, "")
	s.fill(1)
	s.giveBack(1, 3)
	gate, _ := newGate(t)
	var seen diary
	s.handle("work", seen.handler(blocked(gate)))
	seen.await(s, 1)
	response, err := http.Get(strings.TrimSuffix(s.vhost.ManagementURL, "/") + "/api/exchanges/" + url.PathEscape(s.vhost.Name) + "?columns=name")
	must(t, err)
	defer response.Body.Close()
	names, err := io.ReadAll(response.Body)
	must(t, err)
	equal(t, "marks of messages", strings.Count(string(names), "work.crash.")-strings.Count(string(names), "work.crash.all."), 0)
}

// giveBack has another client fetch the queue's n messages and return them, so many times.
func (s *scene) giveBack(n, times int) {
	for range times {
		s.awaitReady("work", n)
		s.channel(func(channel *amqp.Channel) (err error) {
			for i := 0; i < n && err == nil; i++ {
				_, _, err = channel.Get("work", false)
			}
			return err
		})
	}
}
