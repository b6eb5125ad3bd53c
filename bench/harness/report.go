package harness

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"
)

// A Target bounds the ratio of Side's median to Against's, or Side's median
// itself if Against is empty. With no bound, the figure is only reported.
type Target struct {
	Metric          Metric
	Side, Against   string
	AtLeast, AtMost float64
}

type verdict int

const (
	reported verdict = iota
	met
	missed
	unmeasured
)

func (t Target) judge(res *results) (string, verdict) {
	label, unit := fmt.Sprintf("%s, %s", t.Side, t.Metric), ""
	value, _, ok := res.summary(t.Side, t.Metric)
	if t.Against != "" {
		label, unit = fmt.Sprintf("%s / %s, %s", t.Side, t.Against, t.Metric), "x"
		base, _, baseOK := res.summary(t.Against, t.Metric)
		value, ok = value/base, ok && baseOK
	}
	if !ok {
		return label + ": not measured", unmeasured
	}
	line := fmt.Sprintf("%s: %s%s", label, number(value), unit)
	switch {
	case t.AtLeast != 0:
		line, ok = fmt.Sprintf("%s, target at least %g%s", line, t.AtLeast, unit), value >= t.AtLeast
	case t.AtMost != 0:
		line, ok = fmt.Sprintf("%s, target at most %g%s", line, t.AtMost, unit), value <= t.AtMost
	default:
		return line, reported
	}
	if !ok {
		return line + ": MISSED", missed
	}
	return line + ": met", met
}

func (res *results) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, m := range res.metrics {
		fmt.Fprintf(table, "\t%s", m)
	}
	for _, side := range res.sides {
		fmt.Fprintf(table, "\n  %s", side)
		for _, m := range res.metrics {
			switch median, spread, ok := res.summary(side, m); {
			case !ok:
				fmt.Fprint(table, "\t-")
			case len(res.values[side][m]) == 1:
				fmt.Fprintf(table, "\t%s", number(median))
			default:
				fmt.Fprintf(table, "\t%s ±%.0f%%", number(median), 100*math.Abs(spread))
			}
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush()
}

// number shows at least three significant digits, and no exponent.
func number(v float64) string {
	decimals := 0
	if size := math.Abs(v); size > 0 && size < 100 {
		decimals = 2 - int(math.Floor(math.Log10(size)))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

// A tally gathers the verdicts of a whole run.
type tally struct {
	met    int
	missed []string
}

func (t *tally) add(title, line string, v verdict) {
	switch v {
	case met:
		t.met++
	case missed:
		t.missed = append(t.missed, title+"\n    "+line)
	}
}

func (t *tally) print(out io.Writer) {
	fmt.Fprintf(out, "\nTargets: %d met, %d missed.\n", t.met, len(t.missed))
	for _, line := range t.missed {
		fmt.Fprintln(out, " ", line)
	}
}
