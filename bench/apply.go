package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/amqproute/amqproute/bench/harness"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/export"
)

const (
	applyExchanges   = 10
	bindingsPerQueue = 5
)

var applySuite = harness.Suite{
	Name:  "apply",
	About: "the whole apply command, against a definitions import of the same objects",
	Comparisons: func(env *harness.Env) []harness.Comparison {
		const ours, theirs = "amqproute apply", "definitions import"
		queues := env.Size(500, 20)
		compare := func(title string, again bool, speedup float64) harness.Comparison {
			d := declaration{text: manyQueues(queues), again: again}
			return harness.Comparison{
				Title:   fmt.Sprintf("%d quorum queues and %d bindings, %s", queues, queues*bindingsPerQueue, title),
				Sides:   []harness.Side{d.side(ours, applyByCommand), d.side(theirs, applyByImport)},
				Targets: []harness.Target{{Metric: harness.Millis, Side: theirs, Against: ours, AtLeast: speedup}},
			}
		}
		return []harness.Comparison{compare("into an empty vhost", false, 2.5), compare("with nothing to change", true, 8)}
	},
}

// manyQueues is a topology that generates nothing beyond what it lists.
func manyQueues(n int) string {
	var text strings.Builder
	text.WriteString("version: 1\ndefaults: {dead_letter: none}\nexchanges:\n")
	for i := range applyExchanges {
		fmt.Fprintf(&text, "  events%d: {type: topic}\n", i)
	}
	text.WriteString("queues:\n")
	for i := range n {
		fmt.Fprintf(&text, "  service%d:\n    bindings:\n", i)
		for j := range bindingsPerQueue {
			fmt.Fprintf(&text, "      - {exchange: events%d, keys: [\"service%d.event%d.*\"]}\n", (i+j)%applyExchanges, i, j)
		}
	}
	return text.String()
}

// declaration is a topology to put on the broker, for the first time or again.
type declaration struct {
	text  string
	again bool
}

// A declarer prepares the work, which is all that is timed.
type declarer func(context.Context, *harness.Run, *harness.VHost) (work func() error, err error)

func (d declaration) side(name string, prepare declarer) harness.Side {
	return harness.Side{Name: name, Run: func(ctx context.Context, r *harness.Run) error {
		var present string
		if d.again {
			present = d.text
		}
		vhost, err := r.VHost(ctx, present)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(vhost.Dir, "topology.yaml"), []byte(d.text), 0o600); err != nil {
			return err
		}
		work, err := prepare(ctx, r, vhost)
		if err != nil {
			return err
		}
		if err := r.Elapsed(work); err != nil {
			return err
		}
		verify, err := quietCommand(ctx, r, vhost, "plan", "--exit-code")
		if err != nil {
			return err
		}
		return verify()
	}}
}

// quietCommand prepares a run of amqproute whose output matters only if it fails.
func quietCommand(ctx context.Context, r *harness.Run, vhost *harness.VHost, args ...string) (func() error, error) {
	cmd, err := r.Command(ctx, vhost, args...)
	return func() error {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %.500s", args[0], err, output)
		}
		return nil
	}, err
}

func applyByCommand(ctx context.Context, r *harness.Run, vhost *harness.VHost) (func() error, error) {
	return quietCommand(ctx, r, vhost, "apply")
}

// applyByImport times one HTTP request, whose body is ready beforehand.
func applyByImport(ctx context.Context, _ *harness.Run, vhost *harness.VHost) (func() error, error) {
	topo, err := topology.Load(filepath.Join(vhost.Dir, "topology.yaml"))
	if err != nil {
		return nil, err
	}
	definitions, err := export.Definitions(topo, vhost.Name)
	if err != nil {
		return nil, err
	}
	target := vhost.ManagementURL + "/api/definitions/" + url.PathEscape(vhost.Name)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(definitions))
	if err != nil {
		return nil, errors.New("the management URL does not parse")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	return func() error {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusNoContent {
			reason, _ := io.ReadAll(response.Body)
			return fmt.Errorf("import: %s: %s", response.Status, reason)
		}
		return nil
	}, nil
}
