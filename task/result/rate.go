package result

import (
	"context"
	"time"
)

const ratePrefix = "amqproute-rate-"

// Rate spaces out the starts of a task.
type Rate struct {
	// Interval is the time between two starts, and Slack how much earlier one may come.
	Interval, Slack time.Duration
	// Horizon is the longest wait that is handed out.
	Horizon time.Duration
}

// Times are microseconds on the clock of Redis. "free" is when the next task
// may start, and "line" the last turn that was given to a waiting one.
const admitScript = `
local clock = redis.call('TIME')
local now, interval = clock[1] * 1e6 + clock[2], tonumber(ARGV[1])
local state = redis.call('HMGET', KEYS[1], 'free', 'line')
local free, wait = math.min(math.max(tonumber(state[1]) or 0, now), now + interval + ARGV[2]), 0
if free - now <= tonumber(ARGV[2]) then
	redis.call('HSET', KEYS[1], 'free', string.format('%.0f', free + interval))
else
	local turn = math.max((tonumber(state[2]) or 0) + interval, free)
	wait = math.min(turn - now, tonumber(ARGV[3]))
	if wait < tonumber(ARGV[3]) then redis.call('HSET', KEYS[1], 'line', string.format('%.0f', turn)) end
end
redis.call('PEXPIRE', KEYS[1], math.ceil((interval + ARGV[2] + ARGV[3]) / 1000))
return wait`

// Admit returns 0 if a task of this name may start now, counting the starts of
// all workers. Otherwise it returns when to ask again, behind those who wait already.
func (s *Store) Admit(ctx context.Context, name string, rate Rate) (time.Duration, error) {
	reply, err := s.do(ctx, "EVAL", admitScript, 1, ratePrefix+name,
		rate.Interval.Microseconds(), rate.Slack.Microseconds(), rate.Horizon.Microseconds())
	if err != nil {
		return 0, err
	}
	wait, err := reply.Int64()
	return time.Duration(wait) * time.Microsecond, err
}
