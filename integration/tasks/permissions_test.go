package tasks_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/internal/testbed"
	"github.com/amqproute/amqproute/task"
)

// restrict makes the clients and workers from now on log in as a user with these permissions.
func (s *scene) restrict(permissions string) {
	s.config.URL = testbed.Restricted(s, s.vhost.URL, s.vhost.ManagementURL, s.vhost.Name, permissions)
}

func TestTasksWithRedisNeedNoConfigurePermission(t *testing.T) {
	s := withRedis(t, oneQueue)
	s.restrict(`{"configure": "^$", "write": ".*", "read": ".*"}`)
	s.client = s.newClient(s.config)
	s.work(nil)
	require.Equal(t, 3, call[int](s, add.With(pair{1, 2})))
}

func TestAWorkerThatGivesNoResultsNeedNotBeAllowedToReply(t *testing.T) {
	s := byReply(t, oneQueue)
	s.restrict(`{"configure": "^$", "write": "^go", "read": "^go$"}`)
	s.config.Results = task.ResultsDisabled
	outcomes := make(chan consumer.Outcome, 1)
	s.run(s.newWorker(task.WorkerConfig{ConsumeHooks: []consumer.Hook{
		func(_ context.Context, _ *consumer.Message, o consumer.Outcome) { outcomes <- o },
	}}))
	start[int](s, add.With(pair{1, 2}))
	require.NoError(t, receive(s, outcomes).Err)
}
