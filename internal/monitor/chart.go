package monitor

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// A chart is drawn in a box of this size, which the page stretches.
const (
	chartWidth, chartHeight = 120, 32
	chartColumns            = 60
	shortestChart           = 10 * time.Second
)

type point struct {
	at       int64 // in milliseconds
	value    float64
	afterGap bool
}

// A chart is a series as SVG path data, scaled from 0 to its peak.
type chart struct {
	Tone       string
	Line, Area string
	Peak       float64
	Span       time.Duration
}

// newChart draws points, oldest first, with the last at the right edge. Where
// several share a column it draws the highest, so that no spike is hidden.
func newChart(tone string, points []point) chart {
	c := chart{Tone: tone, Span: shortestChart}
	if len(points) == 0 {
		return c
	}
	end := points[len(points)-1].at
	c.Span = max(c.Span, time.Duration(end-points[0].at)*time.Millisecond)
	var columns []point // in which at is the column
	for _, p := range points {
		c.Peak = max(c.Peak, p.value)
		p.at = chartColumns - int64(math.Round(float64(end-p.at)*chartColumns/float64(c.Span.Milliseconds())))
		if last := len(columns) - 1; last >= 0 && columns[last].at == p.at && !p.afterGap {
			columns[last].value = max(columns[last].value, p.value)
		} else {
			columns = append(columns, p)
		}
	}
	if c.Peak == 0 {
		c.Tone = "flat"
	}
	for len(columns) > 0 {
		n := 1
		for n < len(columns) && !columns[n].afterGap {
			n++
		}
		c.draw(columns[:n])
		columns = columns[n:]
	}
	return c
}

func (c *chart) draw(columns []point) {
	const columnWidth = chartWidth / chartColumns
	var line strings.Builder
	for _, p := range columns {
		fmt.Fprintf(&line, "%d %.1f ", p.at*columnWidth, chartHeight-1-p.value/max(c.Peak, 1)*(chartHeight-3))
	}
	c.Line += "M" + line.String() + "h0"
	c.Area += fmt.Sprintf("M%sV%dH%dz", line.String(), chartHeight, columns[0].at*columnWidth)
}

// measures are what can be charted of a queue, with the tone of each.
var measures = map[string]struct {
	tone string
	of   func(sample) float64
}{
	"ready":    {"accent", func(s sample) float64 { return float64(s.Ready) }},
	"unacked":  {"accent", func(s sample) float64 { return float64(s.Unacked) }},
	"retrying": {"warn", func(s sample) float64 { return float64(s.Retrying) }},
	"dead":     {"bad", func(s sample) float64 { return float64(s.Dead) }},
	"in":       {"accent", func(s sample) float64 { return float64(s.In) }},
	"out":      {"good", func(s sample) float64 { return float64(s.Out) }},
}

// Chart draws one of the measures, with gaps where it was unknown.
func (q *queue) Chart(name string) chart {
	measure, points := measures[name], make([]point, 0, len(q.Samples))
	gap := false
	for _, s := range q.Samples {
		value := measure.of(s)
		if value != unknownFigure {
			points = append(points, point{s.At, value, s.AfterGap || gap})
		}
		gap = value == unknownFigure
	}
	return newChart(measure.tone, points)
}
