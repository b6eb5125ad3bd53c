package harness

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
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

// widestHeadings is how much text fits across a terminal, beside the names of the sides.
const widestHeadings = 80

// print gives a row for each side, or for each metric if those do not fit across.
func (res *results) print(out io.Writer) {
	var metrics []string
	for _, m := range res.metrics {
		metrics = append(metrics, string(m))
	}
	rows, columns, cell := res.sides, metrics, res.cell
	if len(strings.Join(metrics, "")) > widestHeadings {
		rows, columns, cell = metrics, res.sides, func(m, side string) string { return res.cell(side, m) }
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, column := range columns {
		fmt.Fprintf(table, "\t%s", column)
	}
	for _, row := range rows {
		fmt.Fprintf(table, "\n  %s", row)
		for _, column := range columns {
			fmt.Fprintf(table, "\t%s", cell(row, column))
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush()
}

func (res *results) cell(side, metric string) string {
	switch median, spread, ok := res.summary(side, Metric(metric)); {
	case !ok:
		return "-"
	case len(res.values[side][Metric(metric)]) == 1:
		return number(median)
	default:
		return fmt.Sprintf("%s ±%.0f%%", number(median), 100*math.Abs(spread))
	}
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
