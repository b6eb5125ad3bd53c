// Package context holds what the manual's Go blocks use without declaring it.
package context

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/amqproute/amqproute/brokertest"
	"github.com/amqproute/amqproute/consumer"
	"github.com/amqproute/amqproute/deadletter"
	"github.com/amqproute/amqproute/deadletter/failmail"
	"github.com/amqproute/amqproute/observe/otelhook"
	"github.com/amqproute/amqproute/observe/promhook"
	"github.com/amqproute/amqproute/publisher"
	"github.com/amqproute/amqproute/service"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/beat"
	"github.com/amqproute/amqproute/task/control"
	"github.com/amqproute/amqproute/task/events"
	"github.com/amqproute/amqproute/task/protocol"
	"github.com/amqproute/amqproute/task/tasktest"
	"github.com/amqproute/amqproute/topology"
	"github.com/amqproute/amqproute/topology/export"
	"github.com/amqproute/amqproute/topology/reconcile"
)

type (
	Receipt struct{}
	Mail    struct{}
	Page    struct{}
	Size    struct {
		Image string
		Width int
	}
)

var (
	ctx                             context.Context
	topo                            *topology.Topology
	url, redisURL, id, mobile, code string
	body                            []byte
	messages                        []publisher.Message

	send    func(context.Context, []byte) error
	deliver func(context.Context, Mail) error
	text    func(ctx context.Context, mobile, code string) (Receipt, error)

	Fetch   = task.Define[string, string]("fetch")
	Resize  = task.Define[Size, string]("resize")
	Publish = task.Define[[]string, Page]("publish")
	Alert   = task.Define[string, struct{}]("alert")
)
