package harness

import (
	"context"
	"errors"
	"slices"
	"testing"
)

func TestSidesTakeTurnsAndTargetsJudgeMedians(t *testing.T) {
	var order []string
	side := func(name string, values ...float64) Side {
		return Side{Name: name, Run: func(_ context.Context, r *Run) error {
			order = append(order, name)
			r.Record(Rate, values[0])
			values = values[1:]
			return nil
		}}
	}
	res, err := Comparison{Sides: []Side{side("a", 900, 300, 200), side("b", 100, 100, 1)}}.measure(t.Context(), nil, 3)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"a", "b", "b", "a", "a", "b"}; !slices.Equal(order, want) {
		t.Errorf("ran %v, want %v", order, want)
	}

	for want, target := range map[string]Target{
		"a / b, per second: 3.00x, target at least 3x: met":      {Rate, "a", "b", 3, 0},
		"a / b, per second: 3.00x, target at least 3.1x: MISSED": {Rate, "a", "b", 3.1, 0},
		"b / a, per second: 0.333x, target at most 0.3x: MISSED": {Rate, "b", "a", 0, 0.3},
		"a, per second: 300, target at most 300: met":            {Rate, "a", "", 0, 300},
		"a / b, per second: 3.00x":                               {Rate, "a", "b", 0, 0},
		"a / c, per second: not measured":                        {Rate, "a", "c", 1, 0},
	} {
		if got, _ := target.judge(res); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFailedSideIsCleanedUp(t *testing.T) {
	failure, cleaned := errors.New("no luck"), false
	_, err := Comparison{Sides: []Side{{Name: "a", Run: func(_ context.Context, r *Run) error {
		r.Cleanup(func() error { cleaned = true; return nil })
		return failure
	}}}}.measure(t.Context(), nil, 1)
	if !errors.Is(err, failure) || !cleaned {
		t.Errorf("got %v, cleaned up: %t", err, cleaned)
	}
}
