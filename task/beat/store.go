package beat

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	recordVersion = 1
	maxRecords    = 10_000
	maxArguments  = 64 << 10
)

// record is one field of the hash in Redis: a stored format. One without a
// task only pauses or resumes the file's schedule of that name.
type record struct {
	Version  int             `json:"version"`
	Cron     string          `json:"cron,omitempty"`
	Timezone string          `json:"timezone,omitempty"`
	EveryMS  int64           `json:"every_ms,omitempty"`
	Task     string          `json:"task,omitempty"`
	Args     json.RawMessage `json:"args,omitempty"`
	Kwargs   json.RawMessage `json:"kwargs,omitempty"`
	Queues   []string        `json:"queues,omitempty"` // that the task reached when it was added
	Paused   bool            `json:"paused,omitempty"`
	Since    time.Time       `json:"since"` // nothing before this fires

	problem error // why it could not be decoded
}

func newRecord(e Entry, now time.Time) record {
	return record{
		Version: recordVersion, Cron: e.Cron, Timezone: e.Timezone, EveryMS: e.Every.Milliseconds(),
		Task: e.Task, Args: e.Args, Kwargs: e.Kwargs, Since: now.UTC(),
	}
}

func decodeRecord(text string) record {
	var r record
	if err := decodeVersioned([]byte(text), recordVersion, &r); err != nil {
		return record{problem: fmt.Errorf("its record in Redis %w", err)}
	}
	return r
}

var errNewer = errors.New("was written by a newer amqproute: upgrade this one")

// decodeVersioned reads a JSON object whose "version" is at most the given one.
// Its error continues a sentence about the data.
func decodeVersioned(data []byte, version int, into any) error {
	var head struct {
		Version int `json:"version"`
	}
	err := json.Unmarshal(data, &head)
	switch {
	case err != nil:
	case head.Version > version:
		return errNewer
	case head.Version < 1:
		err = errors.New("it has no version")
	default:
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	return nil
}

// defines reports whether the record is a schedule of its own, sound or not.
func (r record) defines() bool { return r.Task != "" || r.problem != nil }

func (r record) entry(name string) Entry {
	e := Entry{
		Name: name, Cron: r.Cron, Timezone: r.Timezone, Every: time.Duration(r.EveryMS) * time.Millisecond,
		Task: r.Task, Args: r.Args, Kwargs: r.Kwargs, Source: Redis, Paused: r.Paused, since: r.Since,
	}
	e.Problem = cmp.Or(r.problem, e.check())
	return e
}

// store is a hash of records by name, beside a revision that every change
// replaces, so that a scheduler polls one short string.
type store struct {
	client *redis.Client
	key    string
}

func (s *store) close() {
	if s != nil {
		_ = s.client.Close()
	}
}

func (s *store) revisionKey() string { return s.key + ":revision" }

func (s *store) revision(ctx context.Context) (string, error) {
	revision, err := s.client.Get(ctx, s.revisionKey()).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return "", s.explain(err)
	}
	return revision, nil
}

func (s *store) read(ctx context.Context) (map[string]record, error) {
	fields, err := s.client.HGetAll(ctx, s.key).Result()
	if err != nil {
		return nil, s.explain(err)
	}
	records := make(map[string]record, len(fields))
	for name, text := range fields {
		records[name] = decodeRecord(text)
	}
	return records, nil
}

// change edits one record atomically. The zero record stands for none, both
// ways. edit runs again if someone else changed the hash meanwhile.
func (s *store) change(ctx context.Context, name string, edit func(record) (record, error)) error {
	for {
		var refusal error
		err := s.client.Watch(ctx, func(tx *redis.Tx) error {
			var r record
			count, countErr := tx.HLen(ctx, s.key).Result()
			text, err := tx.HGet(ctx, s.key, name).Result()
			if err == nil {
				r, count = decodeRecord(text), count-1
			} else if countErr != nil || !errors.Is(err, redis.Nil) {
				return cmp.Or(countErr, err)
			}
			if r, refusal = edit(r); refusal == nil && count >= maxRecords && r.Version != 0 {
				refusal = fmt.Errorf("there are %d schedules in Redis, which is the limit", count)
			}
			if refusal != nil {
				return nil
			}
			return s.write(ctx, tx, name, r)
		}, s.key)
		switch {
		case err == nil:
			return refusal
		case !errors.Is(err, redis.TxFailedErr):
			return s.explain(err)
		}
	}
}

func (s *store) write(ctx context.Context, tx *redis.Tx, name string, r record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
		if r.Version == 0 {
			p.HDel(ctx, s.key, name)
		} else {
			p.HSet(ctx, s.key, name, text)
		}
		p.Set(ctx, s.revisionKey(), rand.Text(), 0)
		return nil
	})
	return err
}

func (s *store) explain(err error) error {
	return fmt.Errorf("the schedules in Redis at %s: %w", s.client.Options().Addr, err)
}
