package routing_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/amqproute/amqproute/routing"
)

// allKeys returns every key of one to five words, out of two that patterns use
// and one that they do not.
func allKeys() []string {
	keys := []string{"a", "b", "z"}
	for i := 0; strings.Count(keys[i], ".") < 4; i++ {
		keys = append(keys, keys[i]+".a", keys[i]+".b", keys[i]+".z")
	}
	return keys
}

func randomPattern(r *rand.Rand) string {
	words := make([]string, 1+r.IntN(3))
	for i := range words {
		words[i] = []string{"a", "b", "*", "#"}[r.IntN(4)]
	}
	return strings.Join(words, ".")
}

func randomTable(r *rand.Rand) (*routing.Table, int) {
	config := routing.Config{Queues: []string{"q"}}
	names := []string{"x", "y", "z"}
	for _, name := range names {
		e := routing.Exchange{Name: name, Kind: routing.Topic, Alternate: []string{"", "", "y", "all"}[r.IntN(4)]}
		if r.IntN(4) == 0 {
			e.Kind = routing.Direct
		}
		config.Exchanges = append(config.Exchanges, e)
		for range r.IntN(5) {
			b := bind(name, "q", randomPattern(r))
			if b.ToExchange = r.IntN(3) == 0; b.ToExchange {
				b.Destination = []string{"x", "y", "z", "all"}[r.IntN(4)]
			}
			config.Bindings = append(config.Bindings, b)
		}
		config.Routes = append(config.Routes, routing.Route{Task: randomPattern(r), Exchange: "x"})
	}
	config.Exchanges = append(config.Exchanges, routing.Exchange{Name: "all", Kind: routing.Fanout})
	config.Bindings = append(config.Bindings, bind("all", "q", ""))
	return routing.New(config), len(config.Routes)
}

// Whatever trying every short name finds, the samples must find too.
func TestSamplesStandForAllNames(t *testing.T) {
	t.Parallel()
	keys := allKeys()
	var shadowed, leaking, sound int
	for seed := range uint64(1500) {
		table, routes := randomTable(rand.New(rand.NewPCG(seed, 0)))
		lost := func(name string) bool { return len(table.AppendQueues(nil, "x", name, nil)) == 0 }
		taken := make([][]string, routes)
		for _, key := range keys {
			if i, ok := table.RouteIndex(key); ok {
				taken[i] = append(taken[i], key)
			}
		}
		prover := routing.NewProver(table)
		for route, names := range taken {
			samples := prover.Samples(route)
			for _, name := range samples.Names {
				if i, ok := table.RouteIndex(name); !ok || i != route {
					t.Fatalf("seed %d: route %d does not take its sample %q", seed, route, name)
				}
			}
			switch {
			case !samples.Complete:
				t.Fatalf("seed %d: route %d was given up", seed, route)
			case len(samples.Names) == 0 && (len(names) > 0 || len(samples.Earlier) == 0):
				t.Fatalf("seed %d: route %d takes %v, and its samples are %+v", seed, route, names, samples)
			case len(samples.Names) == 0:
				shadowed++
			case slices.ContainsFunc(samples.Names, lost):
				leaking++
			case slices.ContainsFunc(names, lost):
				t.Fatalf("seed %d: route %d loses %q, and none of %q", seed, route, names[slices.IndexFunc(names, lost)], samples.Names)
			default:
				sound++
			}
		}
	}
	if min(shadowed, leaking, sound) < 300 {
		t.Errorf("the cases are lopsided: %d shadowed, %d leaking, %d sound", shadowed, leaking, sound)
	}
}

func TestProverGivesUpOnAnExponentialRouteAlone(t *testing.T) {
	t.Parallel()
	prover := routing.NewProver(routing.New(routing.Config{
		Exchanges: []routing.Exchange{{Name: "x", Kind: routing.Topic}},
		Queues:    []string{"q"},
		Bindings:  []routing.Binding{bind("x", "q", "#.a"+strings.Repeat(".*", 60))},
		Routes:    []routing.Route{{Task: strings.Repeat("#.a.", 30) + "z", Exchange: "x"}, {Task: "b.#", Exchange: "x"}},
	}))
	if first, second := prover.Samples(0), prover.Samples(1); first.Complete || !second.Complete {
		t.Errorf("complete: %t and %t, want false and true", first.Complete, second.Complete)
	}
}

func TestOverlap(t *testing.T) {
	t.Parallel()
	keys, r := allKeys(), rand.New(rand.NewPCG(1, 0))
	for range 500 {
		a, b := randomPattern(r), randomPattern(r)
		want := slices.ContainsFunc(keys, func(key string) bool { return reference(a, key) && reference(b, key) })
		if routing.Overlap(a, b) != want {
			t.Errorf("Overlap(%q, %q) = %t", a, b, !want)
		}
	}
}
