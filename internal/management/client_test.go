package management

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/internal/broker"
)

func TestAddresses(t *testing.T) {
	for _, tc := range []struct {
		amqp, management string
		want             []node
	}{
		{"amqp://u:p@one/v", "", []node{{"http://one:15672/api", "u", "p"}}},
		{"amqps://u:p@[::1]:1,amqps://w:q@two", "", []node{{"https://[::1]:15671/api", "u", "p"}, {"https://two:15671/api", "w", "q"}}},
		{"amqp://u:p@one", "https://proxy/rabbit/", []node{{"https://proxy/rabbit/api", "u", "p"}}},
		{"amqp://u:p@one", " http://w:a,b@one:1/api/, http://two:2\n", []node{{"http://one:1/api", "w", "a,b"}, {"http://two:2/api", "u", "p"}}},
		{"amqp://u:p@one", "http://one:15672/#/queues", []node{{"http://one:15672/api", "u", "p"}}},
	} {
		dialer, err := broker.NewDialer(broker.Options{URL: tc.amqp})
		require.NoError(t, err)
		client, err := ForBroker(tc.management, dialer.Endpoints(), nil)
		require.NoError(t, err)
		require.Equal(t, tc.want, client.nodes)
	}
}

func TestBadAddressHidesItsPassword(t *testing.T) {
	for _, address := range []string{
		"u:secret@host", "amqp://u:secret@host", "http://u:secret%@host", "http://u:1/secret@host",
		"http://u:1#secret@host", "http://u:1?secret@host", "http://u:secret@host:port",
	} {
		_, err := New(Options{URL: address})
		require.ErrorContains(t, err, "not valid", address)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestTableKeepsNumbersExact(t *testing.T) {
	var table Table
	require.NoError(t, json.Unmarshal([]byte(`{"big":9007199254740993,"one":1.0,"deep":[{"n":2}]}`), &table))
	require.Equal(t, Table{"big": int64(9007199254740993), "one": 1.0, "deep": []any{map[string]any{"n": int64(2)}}}, table)
	require.NoError(t, json.Unmarshal([]byte(`[]`), &table))
	require.Empty(t, table)
}

func TestRedirectIsNoSuccess(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/login" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	}))
	defer proxy.Close()
	client, err := New(Options{URL: proxy.URL})
	require.NoError(t, err)
	require.ErrorContains(t, client.PutPolicy(t.Context(), "/", Policy{Name: "p"}), "302 Found")
}

func TestNextNodeIsTriedWhenOneHangsUp(t *testing.T) {
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer broken.Close()
	denying := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer denying.Close()

	for urls, want := range map[string]error{broken.URL: ErrUnreachable, broken.URL + "," + denying.URL: ErrDenied} {
		client, err := New(Options{URL: urls, User: "u", Password: "secret"})
		require.NoError(t, err)
		_, err = client.ClusterName(t.Context())
		require.ErrorIs(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}

// answering serves one answer to every request, and counts the requests.
func answering(t *testing.T, status int, body string) (url string, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func TestNextNodeIsTriedAfterAGatewayError(t *testing.T) {
	for _, status := range []int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout} {
		down, tries := answering(t, status, "<html>no upstream</html>")
		up, _ := answering(t, http.StatusOK, `{"name": "cluster"}`)
		client, err := New(Options{URL: down + "," + up})
		require.NoError(t, err)
		for range 2 {
			name, err := client.ClusterName(t.Context())
			require.NoError(t, err)
			require.Equal(t, "cluster", name)
		}
		require.EqualValues(t, 1, tries.Load(), "the node that answered is asked first")

		client, err = New(Options{URL: down})
		require.NoError(t, err)
		_, err = client.ClusterName(t.Context())
		require.ErrorIs(t, err, ErrUnreachable)
		require.ErrorContains(t, err, http.StatusText(status))
	}
}

func TestOnlyTheBrokersOwn503IsAnAlarm(t *testing.T) {
	proxy, _ := answering(t, http.StatusServiceUnavailable, "<html>no upstream</html>")
	alarmed, _ := answering(t, http.StatusServiceUnavailable, `{"status": "failed", "reason": "resource alarm(s) in effect"}`)
	healthy, _ := answering(t, http.StatusOK, `{"status": "ok"}`)
	for urls, want := range map[string]bool{proxy + "," + healthy: false, proxy + "," + alarmed: true, alarmed + "," + healthy: true} {
		client, err := New(Options{URL: urls})
		require.NoError(t, err)
		got, err := client.Alarmed(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestQueueThatGivesNoTotalsIsStillListed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		list := `[{"name": "up"}, {"name": "silent"}]`
		if r.URL.Query().Has("enable_queue_totals") {
			list = `[{"name": "up", "messages": 0}]`
		}
		_, _ = w.Write([]byte(list))
	}))
	defer server.Close()
	client, err := New(Options{URL: server.URL})
	require.NoError(t, err)
	totals, err := client.Totals(t.Context(), "/")
	require.NoError(t, err)
	require.Equal(t, []Totals{{Queue: Queue{Name: "up"}, Messages: new(0)}, {Queue: Queue{Name: "silent"}}}, totals)
}

func TestTotalsAreAskedForAgainIfTheyLeaveAQueueOut(t *testing.T) {
	var asked atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := `[{"name": "s", "type": "stream"}, {"name": "q", "type": "classic", "messages": 7}]`
		if r.URL.Query().Has("enable_queue_totals") && asked.Add(1) == 1 {
			answer = `[{"name": "s", "type": "stream"}]`
		}
		_, _ = w.Write([]byte(answer))
	}))
	defer api.Close()
	client, err := New(Options{URL: api.URL})
	require.NoError(t, err)
	totals, err := client.Totals(t.Context(), "/")
	require.NoError(t, err)
	require.Equal(t, new(7), totals[1].Messages)
	require.EqualValues(t, 2, asked.Load(), "a stream never has counts, so it is no reason to ask again")
}
