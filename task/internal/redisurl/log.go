package redisurl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/redis/go-redis/v9"
)

// go-redis has one logger for the process, which writes to stderr. Replacing
// it this early lets a program's own call of redis.SetLogger win.
func init() { redis.SetLogger(logger{}) }

// logger passes go-redis's lines to slog.Default, except for the failed dials
// of our own clients, whose callers report an outage once.
type logger struct{}

func (logger) Printf(ctx context.Context, format string, args ...any) {
	for _, arg := range args {
		if err, ok := arg.(error); ok && errors.As(err, new(dialError)) {
			return
		}
	}
	slog.WarnContext(ctx, strings.TrimPrefix(fmt.Sprintf(format, args...), "redis: "), "library", "go-redis")
}

type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }
