// Package beat sends tasks on a schedule.
//
// A [Scheduler] fires the topology's schedules and those kept in Redis. Any
// number can run, with the same file or with different ones: a checkpoint on
// RabbitMQ says which of them leads each schedule. A [Catalog] lists
// the schedules, and changes those in Redis.
package beat

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"

	"github.com/amqproute/amqproute/internal/broker"
	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/internal/redisurl"
	"github.com/amqproute/amqproute/topology"
)

// Config says whose schedules are meant. A Scheduler needs URL and Topology.
type Config struct {
	// URL is an amqp:// or amqps:// URL, or several of one cluster with commas between them.
	URL string
	// Topology gives the file's schedules, and the routes of all.
	Topology *topology.Topology
	// Redis is a value of task.Config.Results. Unless it is a Redis URL, there
	// are only the file's schedules.
	Redis string
	// Group, if set, gives schedulers a checkpoint and entries in Redis of their
	// own. Those of different groups know nothing of each other.
	Group string
	// AddedFor, if set, has a Catalog work on the entries in Redis that were added
	// for this queue, such as one that the file no longer has. A Scheduler ignores it.
	AddedFor string
	// TLS is used for amqps:// URLs.
	TLS *tls.Config
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
	// Fired, if set, sees each attempt to send a firing. It must not block.
	Fired func(Firing, error)
}

var groupName = regexp.MustCompile(`^[\w-]{0,64}$`)

func (c Config) dialer() (*broker.Dialer, error) {
	if !groupName.MatchString(c.Group) {
		return nil, fmt.Errorf("the group is %q, and may have up to 64 ASCII letters, digits, - and _", c.Group)
	}
	options := broker.Options{URL: c.URL, TLS: c.TLS, Name: broker.DefaultName("beat"), Logger: c.Logger}
	if c.Topology != nil {
		options.VHost = c.Topology.VHost
	}
	return broker.NewDialer(options)
}

// name is what the group's queues are named after.
func (c Config) name() string {
	if c.Group == "" {
		return "beat"
	}
	return "beat." + c.Group
}

// store returns nil if there is no Redis.
func (c Config) store(dialer *broker.Dialer) (*store, error) {
	if c.Redis == "" || c.Redis == task.ResultsByReply || c.Redis == task.ResultsDisabled {
		return nil, nil
	}
	client, err := redisurl.NewClient(c.Redis)
	if err != nil {
		return nil, err
	}
	vhost := url.QueryEscape(dialer.Endpoints()[0].VHost)
	return &store{client, fmt.Sprintf("amqproute:%s:{%s}", c.name(), vhost)}, nil
}
