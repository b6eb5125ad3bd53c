package broker

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Celery's names for its AMQP transports, and for the brokers that are not RabbitMQ.
var (
	celerySchemes = []string{"pyamqp", "librabbitmq"}
	otherBrokers  = []string{
		"redis", "rediss", "redis+socket", "sentinel", "sqs", "gcpubsub", "azureservicebus", "azurestoragequeues",
		"kafka", "confluentkafka", "mongodb", "qpid", "zookeeper", "memory", "filesystem",
	}
)

// fromCelery rewrites the scheme and the parameters of a Celery broker_url as RabbitMQ spells them.
func fromCelery(u *url.URL, params url.Values) error {
	switch {
	case slices.Contains(celerySchemes, u.Scheme):
		u.Scheme = "amqp"
	case slices.Contains(otherBrokers, u.Scheme):
		return fmt.Errorf("%s:// is another kind of broker, and amqproute needs RabbitMQ: give an amqp:// or amqps:// URL "+
			"(Redis can keep the results)", u.Scheme)
	case u.Scheme != "amqp" && u.Scheme != "amqps":
		return errors.New("it must start with amqp://, or with amqps:// for TLS")
	}
	if params.Has("ssl") {
		if !slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(params.Get("ssl"))) {
			return errors.New("Celery turns TLS on for any value of ssl, even 0 or false: remove ssl, and choose amqp:// or amqps://") //nolint:staticcheck // a name
		}
		u.Scheme = "amqps"
		params.Del("ssl")
	}
	if params.Has("connect_timeout") {
		seconds, err := strconv.ParseFloat(params.Get("connect_timeout"), 64)
		if err != nil || !(seconds > 0 && seconds < 1e6) {
			return errors.New("connect_timeout must be a positive number of seconds")
		}
		params.Set("connect_timeout", strconv.Itoa(int(math.Ceil(seconds*1000))))
	}
	return errors.Join(RenameParam(params, "connect_timeout", "connection_timeout"), RenameParam(params, "login_method", "auth_mechanism"))
}
