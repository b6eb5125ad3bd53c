// Command bench runs amqproute and its peers in turn on one RabbitMQ, and
// prints medians, spread, and ratios against their targets. It is a module of
// its own, so that the peers stay out of amqproute's dependencies.
//
//	make bench
//	make bench BENCH='-short -only quorum publish consume'
package main

import "github.com/amqproute/amqproute/bench/harness"

func main() {
	harness.Main(
		publishSuite,
		latencySuite,
		consumeSuite,
		commandSuite,
		memorySuite,
		eventsSuite,
		autoscaleSuite,
		tasksSuite,
		applySuite,
		routeSuite,
		checkSuite,
		monitorSuite,
		scaleSuite,
	)
}
