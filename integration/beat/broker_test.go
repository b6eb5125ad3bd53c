package beat_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/internal/testbed/rabbitnode"
)

func TestTheCheckpointOutlivesTheBroker(t *testing.T) {
	t.Parallel()
	node := rabbitnode.New(t, rabbitnode.Options{})
	s := sceneOn(t, &brokertest.VHost{URL: node.URL(), ManagementURL: node.ManagementURL()}, ticking)
	s.Run("apply").OK()
	leader := s.join()
	leader.Await("INFO fired")
	standby := s.join()
	letPass(15) // a killed node forgets a quorum queue that is only a second old

	node.Kill()
	leader.Signal(os.Kill)
	require.NoError(t, node.Restart(t.Context()))
	standby.Await("INFO leading")
	s.record()
	s.awaitFiring("tick")
	repeats, gaps := s.account("tick")
	require.Zero(t, gaps)
	require.LessOrEqual(t, repeats, 1)
	require.Greater(t, len(s.firings("tick")), 15, "those from before the kill are among them")
}
