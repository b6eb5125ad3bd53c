// Package arg has RabbitMQ's names for the arguments of queues, exchanges and bindings.
package arg

import "strings"

// The arguments.
const (
	Alternate       = "alternate-exchange"
	Match           = "x-match"
	QueueType       = "x-queue-type"
	TTL             = "x-message-ttl"
	ConsumerTimeout = "x-consumer-timeout"
	Expires         = "x-expires"
	MaxLength       = "x-max-length"
	MaxBytes        = "x-max-length-bytes"
	Overflow        = "x-overflow"
	MaxPriority     = "x-max-priority"
	SingleActive    = "x-single-active-consumer"
	DeliveryLimit   = "x-delivery-limit"
	DeadExchange    = "x-dead-letter-exchange"
	DeadKey         = "x-dead-letter-routing-key"
	DeadStrategy    = "x-dead-letter-strategy"
	MaxAge          = "x-max-age"

	DelayedRetryType = "x-delayed-retry-type"
)

// The values of [Overflow], [DeadStrategy] and [DelayedRetryType].
const (
	DropHead          = "drop-head"
	RejectPublish     = "reject-publish"
	RejectPublishDead = "reject-publish-dlx"
	AtLeastOnce       = "at-least-once"
	AtMostOnce        = "at-most-once"
	RetryDisabled     = "disabled"
	RetryAll          = "all"
	RetryFailed       = "failed"
	RetryReturned     = "returned"
)

// PolicyKey returns how a policy spells an argument.
func PolicyKey(argument string) string { return strings.TrimPrefix(argument, "x-") }
