package topology

// The broker's names for the arguments and values that this package handles.
const (
	argAlternate       = "alternate-exchange"
	argMatch           = "x-match"
	argQueueType       = "x-queue-type"
	argTTL             = "x-message-ttl"
	argConsumerTimeout = "x-consumer-timeout"
	argExpires         = "x-expires"
	argMaxLength       = "x-max-length"
	argMaxBytes        = "x-max-length-bytes"
	argOverflow        = "x-overflow"
	argMaxPriority     = "x-max-priority"
	argSingleActive    = "x-single-active-consumer"
	argDeliveryLimit   = "x-delivery-limit"
	argDeadExchange    = "x-dead-letter-exchange"
	argDeadKey         = "x-dead-letter-routing-key"
	argDeadStrategy    = "x-dead-letter-strategy"
	dropHead           = "drop-head"
	rejectPublish      = "reject-publish"
	rejectPublishDead  = "reject-publish-dlx"
	atLeastOnce        = "at-least-once"
	atMostOnce         = "at-most-once"
)
