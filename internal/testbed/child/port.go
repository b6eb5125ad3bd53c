package child

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"
)

// Ports come from below the range that systems give to outgoing connections,
// so that no client takes one while its server is starting or restarting, and
// from above the ports that RabbitMQ uses by default.
const firstPort, portCount = 16000, 9000

var givenPorts sync.Map

// FreePort returns a loopback port that nothing listens on and that this
// process has not been given before.
func FreePort() (int, error) {
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		if _, given := givenPorts.LoadOrStore(port, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", Addr(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("found no free port on 127.0.0.1")
}

// Addr is the loopback address with the given port.
func Addr(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// AwaitPort blocks until the loopback port takes connections. It fails as soon
// as the program ends or ctx does.
func (p *Process) AwaitPort(ctx context.Context, port int) error {
	for {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", Addr(port)); err == nil {
			return conn.Close()
		}
		select {
		case <-p.done:
			return fmt.Errorf("it ended before it listened on port %d", port)
		case <-ctx.Done():
			return fmt.Errorf("waiting for port %d: %w", port, context.Cause(ctx))
		case <-time.After(25 * time.Millisecond):
		}
	}
}
