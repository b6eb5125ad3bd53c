package main

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
)

// watermillConfig is watermill-amqp at its fastest with confirms and acks: a
// pooled channel for each caller, a deep prefetch, no logging and no router.
func (j *job) watermillConfig() wamqp.Config {
	config := wamqp.NewDurableQueueConfig(j.vhost.URL)
	config.TopologyBuilder = appliedTopology{}
	config.Exchange.GenerateName = wamqp.GenerateExchangeNameConstant(workExchange)
	config.Publish.ConfirmDelivery = true
	config.Publish.Mandatory = true
	config.Publish.ChannelPoolSize = callers
	config.Consume.Qos.PrefetchCount = 1000
	return config
}

// appliedTopology keeps watermill from declaring what is already there.
type appliedTopology struct{}

func (appliedTopology) ExchangeDeclare(*amqp.Channel, string, wamqp.Config) error { return nil }

func (appliedTopology) BuildTopology(*amqp.Channel, wamqp.BuildTopologyParams, wamqp.Config, watermill.LoggerAdapter) error {
	return nil
}

func (j *job) publishWatermill(context.Context) error {
	pub, err := wamqp.NewPublisher(j.watermillConfig(), watermill.NopLogger{})
	if err != nil {
		return err
	}
	j.Cleanup(pub.Close)
	var id atomic.Int64 // cheaper than the UUID that its documentation uses
	return j.timeCallers(func() error {
		return pub.Publish(workKey, message.NewMessage(strconv.FormatInt(id.Add(1), 36), j.body))
	})
}

func (j *job) consumeWatermill(ctx context.Context) error {
	var sub *wamqp.Subscriber
	err := j.Time(j.count, func() (err error) {
		if sub, err = wamqp.NewSubscriber(j.watermillConfig(), watermill.NopLogger{}); err != nil {
			return err
		}
		messages, err := sub.Subscribe(ctx, workQueue)
		if err != nil {
			return err
		}
		for range j.count {
			m, ok := <-messages
			if !ok {
				return errors.New("the subscription ended early")
			}
			m.Ack()
		}
		return nil
	})
	if sub != nil {
		time.Sleep(100 * time.Millisecond) // closing at once can turn the last ack into a nack
		err = errors.Join(err, sub.Close())
	}
	return err
}
