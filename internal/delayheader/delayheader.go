// Package delayheader names the headers that steer a delayed message. They wait
// in queues across releases, so their names and types are fixed.
package delayheader

import (
	"strconv"
	"strings"
)

// Every release removes the headers with these prefixes when it copies a
// message, so a new header must have one of them. If it stayed on a retry, it
// would send that to the message's first destination again.
const (
	waitPrefix = "amqproute-wait-"
	// ToPrefix, followed by a queue's name, sends a message from the end of the
	// ladder to that queue, with no due queue of its own in between.
	ToPrefix = "amqproute-to-"
)

const (
	// Sorted is true if the message goes from the end of the ladder through a due queue.
	Sorted = waitPrefix + "sorted"
	// DueQueue names the queue that takes the message from the end of the ladder.
	DueQueue = waitPrefix + "in"
	// Exchange names the exchange that routes the message when it is due.
	Exchange = waitPrefix + "exchange"
	// Bound is true if a binding of the file matched when the message was published.
	Bound = waitPrefix + "bound"
	// Queue names the one queue that the message is for, in place of Exchange.
	Queue = waitPrefix + "queue"
)

// Level is the header that makes a message wait in one level of the ladder.
func Level(level int) string { return waitPrefix + strconv.Itoa(level) }

// Is reports whether a header is one of this package's.
func Is(name string) bool {
	return strings.HasPrefix(name, waitPrefix) || strings.HasPrefix(name, ToPrefix)
}
