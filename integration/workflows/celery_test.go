package workflows_test

import (
	"flag"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first generated workflow; each further one takes the next")
	count     = flag.Int("workflows", 120, "how many workflows to generate")
	explain   = flag.Bool("explain", false, "show each workflow whose outcome is not exactly the same")
)

// reruns is how often Celery gets to show that its outcome varies.
const reruns = 8

func TestWorkflowsBesideCelery(t *testing.T) {
	t.Parallel()
	celery := newFleet(t).withCeleryWorkers(queues...).withPythonClient()
	ours := newFleet(t).withPythonClient().withGoWorkers(queues...)

	t.Run("known shapes on Celery", func(t *testing.T) { knownShapes(t, celery) })
	t.Run("known shapes on Go", func(t *testing.T) { knownShapes(t, ours) })
	t.Run("groups within chords", func(t *testing.T) { innerGroups(t, ours) })
	t.Run("built in Go, on Celery", func(t *testing.T) { stepsOnCelery(t, celery) })
	t.Run("generated", func(t *testing.T) {
		var mu sync.Mutex
		seeds := map[verdict][]uint64{}
		each(*count, func(i int) {
			seed := *firstSeed + uint64(i)
			workflow := generate(seed)
			v, details, err := compare(workflow, celery, ours)
			switch {
			case !assert.NoError(t, err, "seed %d: %v", seed, workflow):
				return
			case v == different:
				t.Errorf("-seed=%d -workflows=1: %v\n%s", seed, workflow, details)
			case v != same && *explain:
				t.Logf("seed %d: %s: %v\n%s", seed, v, workflow, details)
			}
			mu.Lock()
			defer mu.Unlock()
			seeds[v] = append(seeds[v], seed)
		})
		for _, v := range slices.Sorted(maps.Keys(seeds)) {
			slices.Sort(seeds[v])
			t.Logf("%5d  %s; first seeds %v", len(seeds[v]), v, seeds[v][:min(len(seeds[v]), 5)])
		}
		if *count >= 100 {
			assert.Greater(t, len(seeds[same]), *count/2, "too few workflows could be compared whole")
		}
	})
}

// compare runs a workflow on both fleets. If they differ, it tries whether Celery differs from itself.
func compare(workflow *node, celery, ours *fleet) (verdict, string, error) {
	want, err := celery.fromPython(workflow)
	if err != nil {
		return "", "", err
	}
	if want.refused != "" {
		return refused, want.refused, nil
	}
	got, err := ours.fromPython(workflow)
	if err != nil {
		return "", "", err
	}
	v, details := judge(workflow, want, got)
	for range reruns {
		if v != different {
			break
		}
		again, err := celery.fromPython(workflow)
		if err != nil {
			return "", "", err
		}
		if other, _ := judge(workflow, again, got); other != different {
			v = varies
		}
	}
	return v, details, nil
}
