package beat

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	recordVersion = 1
	maxRecords    = 10_000
	maxArguments  = 64 << 10
	maxNamesakes  = 100
	// slotSeparator is in no entry's name.
	slotSeparator = "\x00"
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
	Queues   []string        `json:"queues,omitempty"` // that the task reached when the record was written
	Paused   bool            `json:"paused,omitempty"`
	Since    time.Time       `json:"since"` // nothing before this fires
	// FileTask is the task of the file's schedule that the record pauses or resumes.
	FileTask string `json:"file_task,omitempty"`
	// Scoped says that the record is about one schedule. Without it, Paused also
	// holds for each file's schedule of that name that has no record of its own.
	Scoped bool `json:"scoped,omitempty"`

	problem error // why it could not be decoded
}

func newRecord(e Entry, now time.Time) record {
	return record{
		Version: recordVersion, Cron: e.Cron, Timezone: e.Timezone, EveryMS: e.Every.Milliseconds(),
		Task: e.Task, Args: e.Args, Kwargs: e.Kwargs, Since: now.UTC(), Scoped: true,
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

func (r record) absent() bool { return r.Version == 0 && r.problem == nil }

func (r record) entry(name string) Entry {
	e := Entry{
		Name: name, Cron: r.Cron, Timezone: r.Timezone, Every: time.Duration(r.EveryMS) * time.Millisecond,
		Task: r.Task, Args: r.Args, Kwargs: r.Kwargs, Source: Redis, Paused: r.Paused, Queues: r.Queues, since: r.Since,
	}
	e.Problem = cmp.Or(r.problem, e.check())
	return e
}

// namesakes are the records of one name, by slot. A free slot holds the zero record.
type namesakes []record

// free returns a slot for a new record, which is past the end if all are in use.
func (n namesakes) free() int {
	if slot := slices.IndexFunc(n, record.absent); slot >= 0 {
		return slot
	}
	return len(n)
}

// field names a slot in the hash. The first has the schedule's name alone.
func field(name string, slot int) string {
	if slot == 0 {
		return name
	}
	return name + slotSeparator + strconv.Itoa(slot)
}

// store is a hash of records by name and slot, beside a revision that every change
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

func (s *store) read(ctx context.Context) (map[string]namesakes, error) {
	fields, err := s.client.HGetAll(ctx, s.key).Result()
	if err != nil {
		return nil, s.explain(err)
	}
	records := make(map[string]namesakes, len(fields))
	for key, text := range fields {
		name, number, _ := strings.Cut(key, slotSeparator)
		slot, _ := strconv.Atoi(number)
		if slot < 0 || slot >= maxNamesakes || field(name, slot) != key {
			name, slot = key, 0 // not written by amqproute: it is listed with its problem
		}
		records[name] = append(records[name], make(namesakes, max(0, slot+1-len(records[name])))...)
		records[name][slot] = decodeRecord(text)
	}
	return records, nil
}

// An edit is given the records of a name, and returns a slot and what to put in it.
type edit func(namesakes) (slot int, r record, err error)

// change edits one record atomically. The zero record stands for none, both
// ways. choose runs again if someone else changed the hash meanwhile.
func (s *store) change(ctx context.Context, name string, choose edit) error {
	for {
		var refusal error
		err := s.client.Watch(ctx, func(tx *redis.Tx) error {
			records, total, err := s.readNamesakes(ctx, tx, name)
			if err != nil {
				return err
			}
			slot, r, err := choose(records)
			switch {
			case err != nil:
				refusal = err
			case slot >= maxNamesakes:
				refusal = fmt.Errorf("%d applications use this name, which is the limit: give some of them a group", maxNamesakes)
			case total >= maxRecords && records[slot].absent() && !r.absent():
				refusal = fmt.Errorf("there are %d schedules in Redis, which is the limit", total)
			default:
				return s.write(ctx, tx, field(name, slot), r)
			}
			return nil
		}, s.key)
		switch {
		case err == nil:
			return refusal
		case !errors.Is(err, redis.TxFailedErr):
			return s.explain(err)
		}
	}
}

// readNamesakes returns every slot of a name, and how many records the whole hash has.
func (s *store) readNamesakes(ctx context.Context, tx *redis.Tx, name string) (namesakes, int64, error) {
	fields := make([]string, maxNamesakes)
	for slot := range fields {
		fields[slot] = field(name, slot)
	}
	values, err := tx.HMGet(ctx, s.key, fields...).Result()
	if err != nil {
		return nil, 0, err
	}
	records := make(namesakes, len(values))
	for slot, value := range values {
		if text, ok := value.(string); ok {
			records[slot] = decodeRecord(text)
		}
	}
	total, err := tx.HLen(ctx, s.key).Result()
	return records, total, err
}

func (s *store) write(ctx context.Context, tx *redis.Tx, field string, r record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
		if r.absent() {
			p.HDel(ctx, s.key, field)
		} else {
			p.HSet(ctx, s.key, field, text)
		}
		p.Set(ctx, s.revisionKey(), rand.Text(), 0)
		return nil
	})
	return err
}

func (s *store) explain(err error) error {
	return fmt.Errorf("the schedules in Redis at %s: %w", s.client.Options().Addr, err)
}
