// Package redisurl makes the Redis clients of the task packages.
package redisurl

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/amqproute/amqproute/internal/broker"
)

// NewClient checks the URL without touching the network. The client honours
// contexts and gives up early, because its callers retry, and know for how long.
func NewClient(url string) (*redis.Client, error) {
	options, err := redis.ParseURL(url)
	if err != nil { // its text can hold the password
		return nil, fmt.Errorf("%s is not a Redis URL such as redis://:password@host:6379/0", broker.Redact(url))
	}
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = 1, 1, true
	markDials(options)
	return redis.NewClient(options), nil
}
