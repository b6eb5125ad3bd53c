package beat

import (
	"encoding/json"
	"errors"
	"slices"
	"time"
)

const (
	checkpointVersion = 2
	// forgetAfter is how long a schedule that no scheduler has is remembered while others run.
	forgetAfter = 7 * 24 * time.Hour
)

// checkpoint says who fires each schedule and how far: a stored format.
type checkpoint struct {
	Version  int   `json:"version"`
	Sequence int64 `json:"sequence"` // the highest is the current one
	// Posts are by schedule name, which several applications may use.
	Posts map[string][]*post `json:"posts"`
}

// post is one schedule's place in the checkpoint.
type post struct {
	mark
	// Task and Queues tell schedules of one name apart. Queues are all that its route has led to.
	Task   string   `json:"task"`
	Queues []string `json:"queues,omitempty"`
	// Leader and Standbys are the ids of the schedulers that have it.
	Leader   string   `json:"leader,omitempty"`
	Standbys []string `json:"standbys,omitempty"`
	// Vacant is when it was first seen to have neither.
	Vacant time.Time `json:"vacant,omitzero"`
}

// mark is how far a schedule has fired.
type mark struct {
	When    string    `json:"when"`    // Entry.When, so that a new timing starts afresh
	Through time.Time `json:"through"` // nothing up to this time is owed
	// DownUntil ends the last span in which no scheduler had it.
	DownUntil time.Time `json:"down_until,omitzero"`
	// Paused holds a pause through a takeover during which Redis is down.
	Paused bool `json:"paused,omitempty"`
}

func decodeCheckpoint(data []byte) (*checkpoint, error) {
	c := &checkpoint{}
	if err := decodeVersioned(data, checkpointVersion, c); err != nil {
		return nil, err
	}
	if c.Posts == nil {
		c.Posts = map[string][]*post{}
	}
	for _, posts := range c.Posts {
		if slices.Contains(posts, nil) {
			return nil, errors.New("cannot be read: a schedule is null")
		}
	}
	return c, nil
}

func (c *checkpoint) encode() ([]byte, error) {
	c.Version = checkpointVersion
	return json.Marshal(c)
}

// post returns a schedule's post, which it adds if there is none. One with the
// same name and task is another application's if the file has none of its queues.
func (c *checkpoint) post(e Entry, inFile func(queue string) bool) *post {
	i := slices.IndexFunc(c.Posts[e.Name], func(p *post) bool {
		return p.Task == e.Task && (len(p.Queues) == 0 || slices.ContainsFunc(p.Queues, inFile))
	})
	if i < 0 {
		i, c.Posts[e.Name] = len(c.Posts[e.Name]), append(c.Posts[e.Name], &post{})
	}
	p := c.Posts[e.Name][i]
	p.Task = e.Task
	for _, queue := range e.reaches {
		if !slices.Contains(p.Queues, queue) {
			p.Queues = append(p.Queues, queue)
		}
	}
	return p
}

// dismiss takes the schedulers that match off the post.
func (p *post) dismiss(match func(id string) bool) {
	if p.Leader != "" && match(p.Leader) {
		p.Leader = ""
	}
	p.Standbys = slices.DeleteFunc(p.Standbys, match)
}

func (p *post) staffed() bool { return p.Leader != "" || len(p.Standbys) > 0 }

// forget removes the posts that match.
func (c *checkpoint) forget(match func(name string, p *post) bool) {
	for name, posts := range c.Posts {
		if c.Posts[name] = slices.DeleteFunc(posts, func(p *post) bool { return match(name, p) }); len(c.Posts[name]) == 0 {
			delete(c.Posts, name)
		}
	}
}
