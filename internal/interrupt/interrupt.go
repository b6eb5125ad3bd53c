// Package interrupt turns SIGINT and SIGTERM into a request to stop and, the
// second time, an order.
package interrupt

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echoTime is how soon after the first a signal counts as the same one. Wrappers
// such as timeout signal the process and then its group, which includes it.
const echoTime = 25 * time.Millisecond

// Notify calls first at the first signal and second at the next, from a
// goroutine that lives as long as the process.
func Notify(first, second func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		time.Sleep(echoTime)
		select {
		case <-signals:
		default:
		}
		first()
		<-signals
		second()
	}()
}
