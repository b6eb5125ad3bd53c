package management

import "context"

// Rate is a number of messages per second.
type Rate struct {
	Rate float64 `json:"rate"`
}

// Rates is a queue's traffic in the last few seconds.
type Rates struct {
	Name string `json:"name"`
	// Stats is nil until the broker has seen traffic on the queue, and on a
	// broker that collects no statistics.
	Stats *struct {
		Publish      Rate `json:"publish_details"`
		Ack          Rate `json:"ack_details"`
		DeliverNoAck Rate `json:"deliver_no_ack_details"`
		GetNoAck     Rate `json:"get_no_ack_details"`
	} `json:"message_stats"`
}

// Rates lists the traffic of a vhost's queues.
func (c *Client) Rates(ctx context.Context, vhost string) ([]Rates, error) {
	return get[[]Rates](ctx, c, path("queues", vhost)+"?columns=name,message_stats")
}
