package redisurl

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/amqproute/amqproute/internal/broker"
)

// otherBackend gives advice for a result_backend that is not one Redis server.
// It repeats no unknown scheme, which may be part of a password.
func otherBackend(scheme string) error {
	switch kind, _, _ := strings.Cut(scheme, "+"); kind {
	case "rpc", "amqp":
		return errors.New("results by reply are chosen with rpc:// and nothing after it, and reach only the caller; all else needs " + example)
	case "disabled":
		return errors.New("results are turned off with the word disabled alone; reading one needs " + example)
	case "sentinel":
		return errors.New("sentinel:// is not supported: give an address that always leads to the primary, as " + example)
	case "db", "database", "django-db", "django-cache", "cache", "file", "mongodb", "elasticsearch", "cassandra", "couchbase",
		"couchdb", "cosmosdbsql", "consul", "dynamodb", "azureblockblob", "arangodb", "s3", "gs":
		return fmt.Errorf("the result backend %s is not supported: give Celery and amqproute the same %s, or rpc://", kind, example)
	}
	return errors.New("it is not a Redis URL such as " + example)
}

// fromCelery rewrites the parameters of Celery and redis-py as go-redis spells them.
func fromCelery(u *url.URL, params url.Values) error {
	if params.Has("virtual_host") && u.Scheme != "unix" {
		return errors.New("virtual_host goes only with a socket, and Celery ignores it here: give the database as the path, as in " + example)
	}
	if params.Has("ssl") {
		return errors.New("the scheme chooses TLS: remove ssl, and write rediss:// to have it")
	}
	if params.Has("username") || params.Has("password") {
		password, _ := u.User.Password()
		u.User = url.UserPassword(cmp.Or(params.Get("username"), u.User.Username()), cmp.Or(params.Get("password"), password))
	}
	for _, name := range []string{"socket_timeout", "socket_connect_timeout"} {
		if !params.Has(name) {
			continue
		}
		seconds, err := strconv.ParseFloat(params.Get(name), 64)
		if err != nil || !(seconds > 0 && seconds < 1e6) {
			return fmt.Errorf("%s must be a positive number of seconds", name)
		}
		params.Set(name, strconv.FormatFloat(seconds, 'f', -1, 64)+"s")
	}
	// Keep-alives, checks of idle connections and retries are always on.
	for _, name := range []string{"username", "password", "socket_keepalive", "health_check_interval", "retry_on_timeout"} {
		params.Del(name)
	}
	return cmp.Or(
		broker.RenameParam(params, "virtual_host", "db"),
		broker.RenameParam(params, "socket_timeout", "read_timeout"), // writes follow it
		broker.RenameParam(params, "socket_connect_timeout", "dial_timeout"),
		broker.RenameParam(params, "max_connections", "pool_size"),
	)
}
