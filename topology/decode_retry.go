package topology

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

var retryKeys = []string{"delays", "max_retries", "delay", "factor", "max_delay"}

func decodeRetry(v value) Retry {
	if v.empty() || v.is("none") {
		return Retry{}
	}
	if !v.isMapping() {
		v.rejectShape("a mapping", "write {delays: [5s, 1m]} or {max_retries: 5, delay: 1m}")
		return Retry{}
	}
	m := v.mapping("retry", retryKeys)
	limit := m.get("max_retries")
	r := Retry{Limit: int(limit.integer(0, math.MaxInt32))}
	if delays := m.get("delays"); delays.present() {
		for _, key := range []string{"delay", "factor", "max_delay"} {
			m.exclusive("delays", key)
		}
		for _, item := range delays.list() {
			r.Delays = append(r.Delays, item.duration(time.Millisecond))
		}
		if limit.present() && len(r.Delays) == 0 {
			delays.reject("delays is empty", "list a delay, or write retry: none")
		}
		if limit.present() {
			r.Delays = r.Delays[:min(r.Limit, len(r.Delays))]
		}
	} else if len(m) > 0 {
		m.require(v, "retry without delays", "max_retries", "5")
		r.Delays = decodeBackoff(v, m, r.Limit)
	}
	if len(r.Delays) > maxDelays {
		v.reject(fmt.Sprintf("this schedule has more than %d steps, and each distinct delay needs a queue", maxDelays),
			"use fewer delays, a larger factor or a lower max_delay; with max_retries, the last delay repeats")
	}
	if len(r.Delays) > maxDelays || slices.Contains(r.Delays, 0) { // reported already
		return Retry{}
	}
	return r
}

// decodeBackoff returns the delays up to the one that then repeats.
func decodeBackoff(v value, m mapping, retries int) []time.Duration {
	if retries > 0 {
		m.require(v, "retry with max_retries", "delay", "1m")
	}
	first := m.get("delay").duration(time.Millisecond)
	ceiling := m.get("max_delay").duration(max(first, time.Millisecond))
	factor, ok := parsed(m.get("factor"), parseFactor, "2")
	if !ok {
		factor = 1
	}
	if ceiling > 0 && !m.get("factor").present() {
		v.lacks("max_delay has no effect without factor", "add factor: 2 to back off")
	}
	var delays []time.Duration
	for exact := float64(first); first > 0 && len(delays) < min(retries, maxDelays+1); exact *= factor {
		if ceiling > 0 && exact >= float64(ceiling) {
			return append(delays, ceiling)
		}
		if exact > float64(maxTTL) {
			v.reject(fmt.Sprintf("retry %d would wait more than %s", len(delays)+1, FormatDuration(maxTTL)), "add max_delay")
			return nil
		}
		if delays = append(delays, time.Duration(exact).Round(time.Millisecond)); factor == 1 {
			break
		}
	}
	return delays
}

func parseFactor(text string) (float64, error) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || f < 1 {
		return 0, fmt.Errorf("%q is not a number of 1 or more", text)
	}
	return f, nil
}
