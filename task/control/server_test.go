package control

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/topology"
)

// notebook is a Worker that writes down what it is told.
type notebook struct {
	pools map[string]QueuePool
	notes []string
}

func (n *notebook) note(a ...any) error {
	n.notes = append(n.notes, strings.TrimSpace(fmt.Sprintln(a...)))
	return nil
}

func (*notebook) Totals() map[string]int64      { return nil }
func (*notebook) Registered() []string          { return nil }
func (*notebook) Active() []Request             { return []Request{{ID: "running"}} }
func (*notebook) Reserved() []Request           { return nil }
func (*notebook) Queues() []Queue               { return nil }
func (*notebook) Revoked() []string             { return nil }
func (*notebook) Settings() map[string]string   { return map[string]string{} }
func (n *notebook) Pools() map[string]QueuePool { return maps.Clone(n.pools) }
func (n *notebook) Heartbeat()                  { _ = n.note("heartbeat") }
func (n *notebook) Shutdown()                   { _ = n.note("shutdown") }
func (n *notebook) SetEvents(on bool) bool      { return n.note("events", on) == nil }

func (n *notebook) AddConsumer(_ context.Context, queue string) error { return n.note("add", queue) }
func (n *notebook) CancelConsumer(_ context.Context, queue string) error {
	return n.note("cancel", queue)
}
func (n *notebook) SetRateLimit(task string, r topology.Rate) error { return n.note("rate", task, r) }
func (n *notebook) SetTimeLimit(task string, d time.Duration) error { return n.note("time", task, d) }

func (n *notebook) Revoke(_ context.Context, ids []string, terminate bool) error {
	return n.note("revoke", ids, terminate)
}

func (n *notebook) SetConcurrency(queue string, least, most int) error {
	n.pools[queue] = QueuePool{Range: Range{Min: least, Max: most}}
	return n.note(queue, least, most)
}

func newTestServer(t *testing.T) (*Server, *notebook) {
	t.Helper()
	n := &notebook{pools: map[string]QueuePool{"mail": {Range: Range{2, 8, 4}}, "sms": {Range: Range{3, 3, 3}}}}
	s, err := NewServer(Config{URL: "amqp://127.0.0.1/", Logger: slog.New(slog.DiscardHandler)}, "sms@host1", n)
	require.NoError(t, err)
	return s, n
}

const replyTo = `"ticket":"t","reply_to":{"exchange":"reply.celery.pidbox","routing_key":"k"}`

var commandCases = []struct{ method, arguments, reply, notes string }{
	{"registered", `null`, `[]`, ""},
	{"revoked", `{}`, `[]`, ""},
	{"reserved", `{}`, `[]`, ""},
	{"query_task", `{"ids":["running","gone"]}`, `{"running":["active",{"id":"running"`, ""},
	{"stats", `{}`, `"autoscaler":{"min":5,"max":11,"current":7}`, ""},
	{"hello", `{"from_node":"py","revoked":{}}`, `"revoked":{}`, ""},
	{"add_consumer", `{"queue":"pdf","exchange":null}`, `"ok"`, "add pdf"},
	{"add_consumer", `{"queue":"sms"}`, `already`, ""},
	{"add_consumer", `{}`, `queue is missing`, ""},
	{"add_consumer", `{"queue":7}`, `queue must be text, not 7`, ""},
	{"cancel_consumer", `{"queue":"sms"}`, `"ok"`, "cancel sms"},
	{"cancel_consumer", `[]`, `queue is missing`, ""},
	{"cancel_consumer", `["sms"]`, `arguments must be an object`, ""},
	{"cancel_consumer", `{"queue":"sms","n":"unused","Queue":"mail"}`, `"ok"`, "cancel sms"},
	{"rate_limit", `{"task_name":"a","rate_limit":"10/m"}`, `new rate limit`, "rate a 10/m"},
	{"rate_limit", `{"task_name":"a","rate_limit":2.5}`, `new rate limit`, "rate a 2.5/s"},
	{"rate_limit", `{"task_name":"a","rate_limit":0}`, `disabled`, "rate a 0"},
	{"rate_limit", `{"task_name":"a","rate_limit":null}`, `disabled`, "rate a 0"},
	{"rate_limit", `{"task_name":"a"}`, `rate_limit is missing`, ""},
	{"rate_limit", `{"task_name":"a","rate_limit":"fast"}`, `must be a rate`, ""},
	{"rate_limit", `{"task_name":"a","rate_limit":"/m"}`, `must be a rate`, ""},
	{"rate_limit", `{"task_name":"a","rate_limit":-1}`, `must be a rate`, ""},
	{"rate_limit", `{"task_name":"a","rate_limit":[1]}`, `must be a rate`, ""},
	{"rate_limit", `{"task_name":"a","rate_limit":false}`, `disabled`, "rate a 0"},
	{"rate_limit", `{"task_name":"a","rate_limit":""}`, `disabled`, "rate a 0"},
	{"rate_limit", `{"task_name":"a","rate_limit":Infinity}`, `disabled`, "rate a 0"},
	{"rate_limit", `{"task_name":"a","rate_limit":" 1_000 /"}`, `new rate limit`, "rate a 1000/s"},
	{"rate_limit", `{"task_name":"a","rate_limit":"3/10s"}`, `new rate limit`, "rate a 3/10s"},
	{"rate_limit", `{"task_name":"a","rate_limit":{"__type__":"decimal","__value__":"0.5"}}`, `new rate limit`, "rate a 0.5/s"},
	{"time_limit", `{"task_name":"a","hard":10,"soft":1.5}`, `"ok"`, "time a 1.5s"},
	{"time_limit", `{"task_name":"a","hard":10,"soft":null}`, `"ok"`, "time a 10s"},
	{"time_limit", `{"task_name":"a","hard":1e300}`, `"ok"`, "time a 0s"},
	{"time_limit", `{"task_name":"a","hard":Infinity,"soft":"2.5"}`, `"ok"`, "time a 2.5s"},
	{"time_limit", `{"task_name":"a","hard":"0","soft":false}`, `"ok"`, "time a 0s"},
	{"time_limit", `{"task_name":"a","hard":-1}`, `"error"`, ""},
	{"time_limit", `{"task_name":"a","hard":NaN}`, `"error"`, ""},
	{"time_limit", `{"task_name":"a","soft":"soon"}`, `"error"`, ""},
	{"autoscale", `{"max":64,"min":0}`, `"ok"`, "mail 1 64; sms 1 64"},
	{"autoscale", `{"max":2}`, `"ok"`, "mail 2 2; sms 2 2"},
	{"autoscale", `{"max":9,"min":4,"queue":"sms"}`, `autoscale now max=9 min=4 on sms`, "sms 4 9"},
	{"autoscale", `{"min":5,"max":null}`, `"ok"`, "mail 5 8; sms 5 5"},
	{"autoscale", `{"min":true,"max":4.0}`, `"ok"`, "mail 1 4; sms 1 4"},
	{"autoscale", `{}`, `max=8 min=2 on mail`, "mail 2 8; sms 3 3"},
	{"autoscale", `{"min":5,"max":3}`, `min 5 is above max 3`, ""},
	{"autoscale", `{"max":9223372036854775807}`, `from 0 to 65535`, ""},
	{"autoscale", `{"max":4,"queue":"pdf"}`, `not being consumed`, ""},
	{"pool_grow", `{}`, `"ok"`, "mail 3 9; sms 4 4"},
	{"pool_grow", `{"n":0}`, `"ok"`, "mail 2 8; sms 3 3"},
	{"pool_grow", `{"n":"2"}`, `"ok"`, "mail 4 10; sms 5 5"},
	{"pool_grow", `{"n":1.5}`, `"error"`, ""},
	{"pool_grow", `{"n":-1}`, `"error"`, ""},
	{"pool_shrink", `{"n":2}`, `"ok"`, "mail 1 6; sms 1 1"},
	{"pool_shrink", `{"n":3}`, `no concurrency`, ""},
	{"revoke", `{"task_id":"a"}`, `"ok"`, "revoke [a] false"},
	{"revoke", `{"task_id":["a","b"],"terminate":true,"signal":9}`, `"ok"`, "revoke [a b] true"},
	{"revoke", `{"task_id":"a","terminate":0,"signal":"SIGTERM"}`, `"ok"`, "revoke [a] false"},
	{"revoke", `{"task_id":"a","terminate":1}`, `"ok"`, "revoke [a] true"},
	{"revoke", `{"task_id":"a","terminate":"0"}`, `"ok"`, "revoke [a] true"},
	{"revoke", `{"task_id":"a","terminate":{}}`, `"ok"`, "revoke [a] false"},
	{"revoke", `{"task_id":["a",null],"terminate":null}`, `"ok"`, "revoke [a] false"},
	{"revoke", `{"task_id":{"__type__":"bytes","__value__":"a"}}`, `"ok"`, "revoke [a] false"},
	{"revoke", `{"task_id":null}`, `0 tasks`, "revoke [] false"},
	{"revoke", `{}`, `task_id is missing`, ""},
	{"dump_tasks", `{}`, `[]`, ""},
	{"revoke", `{"task_id":[null]}`, `"error"`, ""},
	{"terminate", `{"task_id":["a"],"signal":"KILL"}`, `"ok"`, "revoke [a] true"},
	{"disable_events", `{}`, `task events disabled`, "events false"},
	{"shutdown", `{}`, `"ok"`, "shutdown"},
	{"pool_restart", `{}`, `no command \"pool_restart\"`, ""},
}

func commandBody(method, arguments string) []byte {
	return fmt.Appendf(nil, `{"method":%q,"arguments":%s,%s}`, method, arguments, replyTo)
}

func TestCommands(t *testing.T) {
	t.Parallel()
	for _, c := range commandCases {
		s, n := newTestServer(t)
		_, reply, ok := s.answer(t.Context(), commandBody(c.method, c.arguments))
		require.True(t, ok, c)
		require.Contains(t, string(reply.Body), c.reply, c)
		require.Equal(t, c.notes, strings.Join(n.notes, "; "), c)
	}
}

func TestAddressing(t *testing.T) {
	t.Parallel()
	for address, obeyed := range map[string]bool{
		`"destination":null,"pattern":null,"matcher":null`: true,
		`"destination":[]`:                                                   true,
		`"destination":["a","sms@host1"]`:                                    true,
		`"destination":["sms@host"]`:                                         false,
		`"destination":["a"],"pattern":"*"`:                                  false,
		`"destination":"sms@host1"`:                                          true,
		`"destination":[null]`:                                               false,
		`"destination":"","reply_to":{}`:                                     true,
		`"pattern":"(?!mail)","matcher":"pcre"`:                              true,
		`"destination":7`:                                                    false,
		`"pattern":"sms@*","matcher":"glob"`:                                 true,
		`"pattern":"sms@host[!1]"`:                                           false,
		`"pattern":"sms@host[!2]"`:                                           true,
		`"pattern":"mail@*"`:                                                 false,
		`"pattern":"[","matcher":"glob"`:                                     false,
		`"pattern":"s.s@","matcher":"pcre"`:                                  true,
		`"pattern":"host","matcher":"pcre"`:                                  false,
		`"pattern":"(","matcher":"pcre"`:                                     false,
		`"pattern":"*","matcher":"other"`:                                    false,
		`"reply_to":{"exchange":"tasks"}`:                                    false,
		strings.Replace(replyTo, `"t"`, `"`+strings.Repeat("t", 256)+`"`, 1): false,
	} {
		s, n := newTestServer(t)
		_, _, replied := s.answer(t.Context(), []byte(`{"method":"shutdown",`+address+`}`))
		require.False(t, replied, address)
		require.Equal(t, obeyed, len(n.notes) == 1, address)
	}
}

// Whatever arrives, the server does not panic, sends only what the broker will
// take, leaves a concurrency that can run, and still answers a ping.
func FuzzCommand(f *testing.F) {
	for _, c := range commandCases {
		f.Add(commandBody(c.method, c.arguments))
	}
	f.Add([]byte(`{"method":"ping","pattern":"[a-","matcher":"pcre"}`))
	f.Add([]byte("\x80\x04pickle"))
	f.Fuzz(func(t *testing.T, body []byte) {
		s, n := newTestServer(t)
		if key, reply, ok := s.answer(t.Context(), body); ok {
			var answers map[string]json.RawMessage
			require.NoError(t, json.Unmarshal(reply.Body, &answers))
			require.Contains(t, answers, "sms@host1")
			require.LessOrEqual(t, len(key), 255)
			require.NoError(t, reply.Headers.Validate())
		}
		for _, pool := range n.pools {
			require.True(t, 1 <= pool.Min && pool.Min <= pool.Max && pool.Max <= maxConcurrency, pool)
		}
		_, reply, _ := s.answer(t.Context(), commandBody("ping", "{}"))
		require.JSONEq(t, `{"sms@host1":{"ok":"pong"}}`, string(reply.Body))
	})
}
