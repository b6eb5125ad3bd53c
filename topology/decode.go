package topology

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"
)

// The keys of each kind of mapping. A test holds the JSON Schema to them.
var (
	fileKeys = []string{
		"version", "vhost", "defaults", "exchanges", "queues", "routes", "policies", "owns", "delayed_delivery", "schedules", "tests",
		"accept_hazards",
	}
	delayedKeys = []string{"max"}
	routeKeys   = []string{"task", "exchange", "queue", "key", "ignore"}
	policyKeys  = []string{"pattern", "apply_to", "priority", "definition", "ignore"}
	testKeys    = []string{"task", "exchange", "key", "headers", "reaches", "ignore"}

	policyTargets = []string{"all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"}
)

// decode builds the model from the documents of all the files.
func (l *loader) decode(documents []value) {
	files := make([]mapping, len(documents))
	for i, d := range documents {
		files[i] = slices.DeleteFunc(d.entries(), func(e entry) bool {
			return strings.HasPrefix(e.key, "x-") || !e.known("the file", fileKeys) // x- keys hold anchors
		})
		l.decodeSettings(files[i])
	}
	l.decodeDefaults(files)
	t := l.topology
	for _, file := range files {
		t.Exchanges = appendNamed(t.Exchanges, file.get("exchanges"), "exchange", l.decodeExchange)
		t.Queues = appendNamed(t.Queues, file.get("queues"), "queue", l.decodeQueue)
		t.Policies = appendNamed(t.Policies, file.get("policies"), "policy", decodePolicy)
		t.Schedules = appendNamed(t.Schedules, file.get("schedules"), "schedule", decodeSchedule)
		for _, v := range file.get("routes").list() {
			if r := decodeRoute(v); l.spendWords(r.Position, r.Task) {
				t.Routes = append(t.Routes, r)
			}
		}
		for _, v := range file.get("tests").list() {
			t.Tests = append(t.Tests, decodeTest(v))
		}
	}
	t.indexPolicies()
	for _, file := range files {
		l.decodeAccepted(file.get("accept_hazards"))
	}
}

// appendNamed decodes a section whose keys are the names of objects.
func appendNamed[T any](objects []T, section value, kind string, decode func(entry) T) []T {
	for _, e := range section.entries() {
		if !e.loader.spendObjects(e.name.position(), 1) {
			break
		}
		e.name.key = "the name of this " + kind
		switch e.name.short(e.key); {
		case e.key == "":
			e.name.reject(e.name.key+" is empty", "give it a name")
		case e.name.refusesCurlyQuotes():
		case strings.ContainsAny(e.key, "\r\n"):
			e.name.reject(e.name.key+" has a line break, which RabbitMQ would remove", "remove it")
		case strings.Contains(e.key, "${"):
			e.loader.invalid(e.name.position(), ruleVariable, "variables expand in values, and this is a name",
				"write the name out, and tell environments apart by vhost")
		}
		if e.loader.define(fmt.Sprintf("%s %q", kind, e.key), e.name.position()) {
			objects = append(objects, decode(e))
		}
	}
	return objects
}

// define claims a name across all files, and reports whether it was free.
func (l *loader) define(what string, at Position) bool {
	first, taken := l.defined[what]
	if taken {
		l.duplicate(what, at, first)
	} else {
		l.defined[what] = at
	}
	return !taken
}

// decodeSettings reads the top-level keys that hold no objects. Files may
// repeat a setting if they agree on it.
func (l *loader) decodeSettings(file mapping) {
	t := l.topology
	if version, ok := file.get("version").text(); ok && version != "1" && version != "1.0" {
		file.get("version").reject(fmt.Sprintf("this amqproute reads version 1, not %q", version), "write version: 1, or upgrade amqproute")
	}
	if v := file.get("vhost"); v.present() {
		if name := v.name(); name != t.VHost && l.define("vhost", v.position()) {
			t.VHost = name
		}
	}
	if v := file.get("delayed_delivery"); !v.empty() {
		longest := v.mapping("delayed_delivery", delayedKeys).require(v, "delayed_delivery", "max", "30d").duration(time.Millisecond)
		if longest != t.MaxDelay && l.define("delayed_delivery", v.position()) {
			t.MaxDelay = longest
		}
	}
	for _, v := range file.get("owns").texts() {
		glob := v.name()
		if _, err := path.Match(glob, ""); err != nil {
			v.reject(fmt.Sprintf("%q is not a glob", glob), `close each [, and write \[ for the bracket itself`)
		}
		t.Owns = append(t.Owns, glob)
	}
}

func decodeRoute(v value) *Route {
	m := v.mapping("a route", routeKeys)
	m.exclusive("exchange", "queue")
	if !m.get("exchange").present() && !m.get("queue").present() {
		v.lacks("a route needs exchange or queue", "add the one that its tasks go to")
	}
	return &Route{
		Origin:   m.origin(v.position()),
		Task:     m.require(v, "a route", "task", `"sms.*"`).name(),
		Exchange: m.get("exchange").name(),
		Queue:    m.get("queue").name(),
		Key:      m.get("key").shortText(),
		FixedKey: m.get("key").present(),
	}
}

func decodePolicy(e entry) *Policy {
	m := e.mapping("a policy", policyKeys)
	p := &Policy{Origin: m.origin(e.name.position()), PolicyObject: PolicyObject{Name: e.key, ApplyTo: "all"}}
	p.Pattern, _ = m.require(e.value, "a policy", "pattern", `'^billing\.'`).text()
	p.Priority = int(m.get("priority").integer(math.MinInt32, math.MaxInt32))
	if v := m.get("apply_to"); v.present() {
		p.ApplyTo = v.choice(policyTargets...)
	}
	definition := m.require(e.value, "a policy", "definition", "{max-length: 1000}")
	if p.Definition = definition.table(); definition.present() && len(p.Definition) == 0 {
		definition.lacks("the definition is empty, which RabbitMQ refuses", "add a setting, or remove the policy")
	}
	return p
}

func decodeTest(v value) *Test {
	m := v.mapping("a test", testKeys)
	m.exclusive("task", "exchange")
	m.exclusive("task", "key")
	if !m.get("task").present() && !m.get("exchange").present() {
		v.lacks("a test needs task or exchange", "add the task to route, or the exchange and key to publish with")
	}
	test := &Test{
		Origin:   m.origin(v.position()),
		Task:     m.get("task").name(),
		Exchange: m.get("exchange").shortText(),
		Key:      m.get("key").shortText(),
		Headers:  m.get("headers").table(),
	}
	for _, queue := range m.require(v, "a test", "reaches", "[queue], or [] for none").texts() {
		test.Reaches = append(test.Reaches, queue.name())
	}
	return test
}
