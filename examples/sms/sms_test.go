package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/tasktest"
	"github.com/amqproute/amqproute/topology"
)

type gatewayFunc func(text string) error

func (f gatewayFunc) Send(_ context.Context, _, text string) error { return f(text) }

// This test needs no broker.
func TestOnlyAFailureThatCanPassIsRetried(t *testing.T) {
	for failure, want := range map[error]consumer.Action{nil: consumer.Acked, errors.New("busy"): consumer.Retried, ErrNoSuchNumber: consumer.Parked} {
		handler := sender(gatewayFunc(func(string) error { return failure }))
		require.Equal(t, want, tasktest.Run(t.Context(), SendCode, handler, SMS{Mobile: "+15550101234", Code: "123456"}).Action)
	}
}

func TestACodeIsSentAndWorksOnce(t *testing.T) {
	topo, err := topology.Load("../topology.yaml")
	require.NoError(t, err)
	config := task.Config{URL: brokertest.New(t, topo).URL, Topology: topo}
	client, err := task.NewClient(t.Context(), config)
	require.NoError(t, err)
	defer client.Close(t.Context())
	options, err := redis.ParseURL(testbed.NewRedis(t).URL)
	require.NoError(t, err)
	codes := redis.NewClient(options)
	defer codes.Close()

	texts := make(chan string, 2)
	worker, err := task.NewWorker(task.WorkerConfig{Config: config})
	require.NoError(t, err)
	SendCode.Handle(worker, sender(gatewayFunc(func(text string) error { texts <- text; return nil })))
	var running sync.WaitGroup
	running.Go(func() {
		if err := worker.Run(t.Context()); err != nil {
			t.Error(err)
			close(texts)
		}
	})
	t.Cleanup(running.Wait)

	post := func(path, mobile, code string) int {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, strings.NewReader(url.Values{"mobile": {mobile}, "code": {code}}.Encode()))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		w := httptest.NewRecorder()
		routes(client, codes).ServeHTTP(w, r)
		return w.Code
	}
	request := func(mobile string) (code string) {
		require.Equal(t, http.StatusAccepted, post("/codes", mobile, ""))
		return strings.TrimPrefix(<-texts, "Your code is ")
	}

	const mobile, guesser = "+15550101234", "+15550109999"
	require.Equal(t, http.StatusBadRequest, post("/codes", "home", ""))
	code := request(mobile)
	require.Positive(t, codes.TTL(t.Context(), "sms:code:"+mobile).Val())
	require.Equal(t, http.StatusTooManyRequests, post("/codes", mobile, ""))
	require.Equal(t, http.StatusForbidden, post("/codes/check", mobile, "wrong"))
	require.Equal(t, http.StatusOK, post("/codes/check", mobile, code))
	require.Equal(t, http.StatusForbidden, post("/codes/check", mobile, code))

	code = request(guesser)
	for range maxGuesses {
		post("/codes/check", guesser, "wrong")
	}
	require.Equal(t, http.StatusForbidden, post("/codes/check", guesser, code))
}
