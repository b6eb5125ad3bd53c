package topology

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func checkerOf(t *testing.T, text string) *checker {
	t.Helper()
	topo, err := Parse("topology.yaml", []byte("version: 1\ndefaults: {dead_letter: none}\n"+text))
	require.NoError(t, err, text)
	return newChecker(&report{}, topo, version{})
}

// randomMaze has exchanges x0 to x4 of every kind, with loops and alternates.
func randomMaze(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	kinds := make([]string, 5)
	for i := range kinds {
		kinds[i] = pick("topic", "topic", "topic", "topic", "direct", "direct", "fanout", "headers")
	}
	bindings := func() string {
		var list []string
		for _, i := range r.Perm(len(kinds))[:r.IntN(3)] {
			condition := fmt.Sprintf("keys: [%q]", pick("a", "b", "*", "#", "#")+pick("", "", ".a", ".b", ".*", ".#"))
			switch kinds[i] {
			case "fanout":
				condition = ""
			case "headers":
				condition = pick("headers: {h: 1}", "headers: {}")
			}
			list = append(list, fmt.Sprintf("{exchange: x%d, %s}", i, condition))
		}
		return "bindings: [" + strings.Join(list, ", ") + "]"
	}
	var text strings.Builder
	text.WriteString("exchanges:\n")
	for i, kind := range kinds {
		alternate := pick("", fmt.Sprintf("alternate: x%d,", (i+1+r.IntN(4))%5))
		fmt.Fprintf(&text, "  x%d: {type: %s, %s %s}\n", i, kind, alternate, bindings())
	}
	text.WriteString("queues:\n")
	for i := range 6 {
		fmt.Fprintf(&text, "  q%d: {%s}\n", i, bindings())
	}
	return text.String()
}

func TestSharedWaysGiveTheFatesOfThePlainWalk(t *testing.T) {
	t.Parallel()
	keys := strings.Fields("a b z a.a a.b a.z b.a b.b b.z z.a z.b z.z a.z.b z.z.a * a.*")
	var lost, caught, fine int
	for seed := range uint64(150) {
		text := randomMaze(rand.New(rand.NewPCG(seed, 0)))
		c := checkerOf(t, text)
		ways := c.newWays()
		for _, e := range c.Exchanges {
			for _, key := range keys {
				got, known := ways.recall(address{e.Name, key})
				if !known {
					continue
				}
				require.Equal(t, c.judge(c.router.Trace(e.Name, key, nil)), got, "the key %q on %s in\n%s", key, e.Name, text)
				switch {
				case got.lost:
					lost++
				case got.catcher != "":
					caught++
				default:
					fine++
				}
			}
		}
	}
	require.Greater(t, min(lost, caught, fine), 500, "lopsided: %d lost, %d caught, %d fine", lost, caught, fine)
}

func TestKeysIntoAChainDoNotEachWalkIt(t *testing.T) {
	t.Parallel()
	const n = 200
	exchanges, queues := "exchanges:\n  hop0: {type: topic}\n", "queues:\n"
	for i := 1; i <= n; i++ {
		exchanges += fmt.Sprintf("  hop%d: {type: topic, bindings: [{exchange: hop%d, keys: ['job.#']}]}\n", i, i-1)
		queues += fmt.Sprintf("  q%d: {bindings: [{exchange: hop%[1]d, keys: [job.%[1]d]}]}\n", i)
	}
	c := checkerOf(t, exchanges+queues)
	allowed := c.hopsLeft
	for i := 1; i <= n+1; i++ {
		require.Equal(t, fate{lost: i > n}, c.fateOf(address{"hop0", fmt.Sprint("job.", i)}))
	}
	require.Less(t, allowed-c.hopsLeft+c.ways.held, 25*n, "hops walked")
}
