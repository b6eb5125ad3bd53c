package throwaway

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/log"
	"github.com/testcontainers/testcontainers-go/wait"
)

const amqpPort, managementPort = "5672/tcp", "15672/tcp"

func startContainer(ctx context.Context, image string) (*Broker, error) {
	engine, err := connectDocker(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w (Docker: %w)", ErrUnavailable, err)
	}
	host, err := engine.DaemonHost(ctx)
	if err != nil {
		_ = engine.Close()
		return nil, err
	}

	var lifeline client.HijackedResponse
	c, err := testcontainers.Run(ctx, image,
		testcontainers.WithLogger(log.NewNoopLogger()),
		testcontainers.WithExposedPorts(amqpPort, managementPort),
		testcontainers.WithHostConfigModifier(func(config *container.HostConfig) {
			config.AutoRemove = true
			if host == "localhost" || host == "127.0.0.1" {
				config.PortBindings = loopbackOnly(amqpPort, managementPort)
			}
		}),
		testcontainers.WithAdditionalLifecycleHooks(testcontainers.ContainerLifecycleHooks{
			PostStarts: []testcontainers.ContainerHook{func(ctx context.Context, c testcontainers.Container) (err error) {
				lifeline, err = attachLifeline(ctx, engine.Client(), c.GetContainerID())
				return err
			}},
		}),
		testcontainers.WithWaitStrategyAndDeadline(startTimeout,
			wait.ForLog("Server startup complete").WithStartupTimeout(startTimeout)),
	)
	b := &Broker{Source: "Docker image " + image, Stop: func() {
		_ = testcontainers.TerminateContainer(c, testcontainers.StopTimeout(0))
		if lifeline.Conn != nil {
			lifeline.Close()
		}
		_ = engine.Close()
	}}
	if err == nil {
		err = b.readAddresses(ctx, c)
	}
	if err != nil {
		b.Stop()
		return nil, fmt.Errorf("start %s in Docker (%s names another image): %w", image, EnvImage, err)
	}
	return b, nil
}

func connectDocker(ctx context.Context) (engine *testcontainers.DockerProvider, err error) {
	defer func() { // testcontainers panics where it finds no socket
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if engine, err = testcontainers.NewDockerProvider(testcontainers.WithLogger(log.NewNoopLogger())); err != nil {
		return nil, err
	}
	if _, err := engine.Client().Ping(ctx, client.PingOptions{}); err != nil {
		_ = engine.Close()
		return nil, err
	}
	return engine, nil
}

// loopbackOnly keeps a broker with a well-known password off the network.
func loopbackOnly(ports ...string) network.PortMap {
	bindings := network.PortMap{}
	for _, port := range ports {
		bindings[network.MustParsePort(port)] = []network.PortBinding{{HostIP: netip.MustParseAddr("127.0.0.1")}}
	}
	return bindings
}

// attachLifeline makes the container stop when the returned connection closes,
// as it does when this process ends in any way. Unlike testcontainers' reaper,
// this needs no second image and works where the reaper is switched off.
func attachLifeline(ctx context.Context, engine client.APIClient, containerID string) (client.HijackedResponse, error) {
	exec, err := engine.ExecCreate(ctx, containerID, client.ExecCreateOptions{
		AttachStdin:  true,
		AttachStdout: true,
		Cmd:          []string{"sh", "-c", "read -r _; while kill 1; do sleep 1; done"},
	})
	if err != nil {
		return client.HijackedResponse{}, err
	}
	attached, err := engine.ExecAttach(ctx, exec.ID, client.ExecAttachOptions{})
	return attached.HijackedResponse, err
}

func (b *Broker) readAddresses(ctx context.Context, c testcontainers.Container) error {
	amqp, err := c.PortEndpoint(ctx, amqpPort, "")
	if err != nil {
		return err
	}
	management, err := c.PortEndpoint(ctx, managementPort, "")
	if err != nil {
		return err
	}
	b.URL, b.ManagementURL = "amqp://guest:guest@"+amqp+"/", "http://guest:guest@"+management
	return nil
}
