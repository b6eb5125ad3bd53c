package management

import (
	"context"
)

// lastHour asks for samples that reach as far back as the broker keeps them.
const lastHour = "&msg_rates_age=3480&msg_rates_incr=120"

// ActiveExchanges returns the exchanges that were published to in about the last
// hour, up to some seconds ago. The default exchange has the empty name. On a
// broker that collects no statistics there are none.
func (c *Client) ActiveExchanges(ctx context.Context, vhost string) (map[string]bool, error) {
	return c.active(ctx, path("exchanges", vhost), "publish_in")
}

// ActiveQueues is [Client.ActiveExchanges] for the queues that a publish reached.
func (c *Client) ActiveQueues(ctx context.Context, vhost string) (map[string]bool, error) {
	return c.active(ctx, path("queues", vhost), "publish")
}

// counted is an object with one of its counters, or with that counter's samples.
type counted struct {
	Name  string `json:"name"`
	Stats Table  `json:"message_stats"`
}

// oldest returns the counter's oldest sample, or 0 if it has none.
func (c counted) oldest(counter string) int64 {
	details, _ := c.Stats[counter+"_details"].(map[string]any)
	samples, _ := details["samples"].([]any)
	if len(samples) == 0 {
		return 0
	}
	last, _ := samples[len(samples)-1].(map[string]any)
	n, _ := last["sample"].(int64)
	return n
}

// active compares each counter with its oldest sample. That takes two requests,
// since an answer with samples leaves out all that came after the newest one.
func (c *Client) active(ctx context.Context, list, counter string) (map[string]bool, error) {
	list += "?columns=name,message_stats." + counter
	now, err := get[[]counted](ctx, c, list)
	if err != nil {
		return nil, err
	}
	totals := map[string]int64{}
	for _, object := range now {
		totals[object.Name], _ = object.Stats[counter].(int64)
	}
	before, err := get[[]counted](ctx, c, list+"_details.samples"+lastHour)
	active := map[string]bool{}
	for _, object := range before {
		active[object.Name] = totals[object.Name] != object.oldest(counter)
	}
	return active, err
}
