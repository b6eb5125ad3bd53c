package main

import (
	"context"
	"errors"
	"time"

	"github.com/amqproute/amqproute/task"
)

// SMS is the input of SendCode.
type SMS struct {
	Mobile string `json:"mobile"`
	Code   string `json:"code"`
}

const codeLifetime = 5 * time.Minute

// SendCode sends a verification code, unless it would arrive too late to be of use.
var SendCode = task.Define[SMS, struct{}]("sms.send_code", task.RateLimit("20/s"), task.Expires(codeLifetime), task.IgnoreResult())

// Gateway is an SMS provider.
type Gateway interface {
	// Send returns ErrNoSuchNumber if the provider knows that the number does not exist.
	Send(ctx context.Context, mobile, text string) error
}

// ErrNoSuchNumber is a failure that no retry can cure.
var ErrNoSuchNumber = errors.New("no such number")

func sender(gateway Gateway) func(context.Context, SMS) (struct{}, error) {
	return func(ctx context.Context, in SMS) (struct{}, error) {
		err := gateway.Send(ctx, in.Mobile, "Your code is "+in.Code)
		if errors.Is(err, ErrNoSuchNumber) {
			err = task.Permanent(err)
		}
		return struct{}{}, err
	}
}
