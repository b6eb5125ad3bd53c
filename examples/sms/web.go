package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"math/big"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/amqproute/amqproute/task"
)

const (
	maxGuesses = 5
	resendGap  = time.Minute
)

var mobilePattern = regexp.MustCompile(`^[1-9]\d{6,14}$`)

type verifier struct {
	tasks *task.Client
	codes *redis.Client
}

func routes(tasks *task.Client, codes *redis.Client) http.Handler {
	v := verifier{tasks, codes}
	mux := http.NewServeMux()
	mux.Handle("POST /codes", forMobile(v.send))
	mux.Handle("POST /codes/check", forMobile(v.check))
	return mux
}

// forMobile checks the number, and answers with the status that serve returns.
func forMobile(serve func(ctx context.Context, mobile, code string) (int, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 1024)
		digits := strings.TrimLeft(r.PostFormValue("mobile"), "+ ") // a form turns a bare + into a space
		if !mobilePattern.MatchString(digits) {
			http.Error(w, "mobile must be an international number, such as +15550101234", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		status, err := serve(ctx, "+"+digits, r.PostFormValue("code"))
		if err != nil {
			log.Print(err)
			status = http.StatusServiceUnavailable
		}
		http.Error(w, http.StatusText(status), status)
	}
}

func (v verifier) send(ctx context.Context, mobile, _ string) (int, error) {
	if first, err := v.codes.SetNX(ctx, "sms:sent:"+mobile, 1, resendGap).Result(); err != nil || !first {
		return http.StatusTooManyRequests, err
	}
	n, err := rand.Int(rand.Reader, big.NewInt(1_000_000))
	if err != nil {
		return 0, err
	}
	code := fmt.Sprintf("%06d", n)
	if _, err := v.codes.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.HSet(ctx, "sms:code:"+mobile, "code", code, "guesses", 0)
		return tx.Expire(ctx, "sms:code:"+mobile, codeLifetime).Err()
	}); err != nil {
		return 0, err
	}
	_, err = SendCode.Delay(ctx, v.tasks, SMS{Mobile: mobile, Code: code})
	return http.StatusAccepted, err
}

// checkScript uses up the code when it is right, or after too many guesses.
var checkScript = redis.NewScript(`
local code = redis.call('HGET', KEYS[1], 'code')
if not code then return 0 end
if code == ARGV[1] or redis.call('HINCRBY', KEYS[1], 'guesses', 1) >= tonumber(ARGV[2]) then redis.call('DEL', KEYS[1]) end
return code == ARGV[1] and 1 or 0`)

func (v verifier) check(ctx context.Context, mobile, code string) (int, error) {
	right, err := checkScript.Run(ctx, v.codes, []string{"sms:code:" + mobile}, code, maxGuesses).Bool()
	if !right {
		return http.StatusForbidden, err
	}
	return http.StatusOK, nil
}
