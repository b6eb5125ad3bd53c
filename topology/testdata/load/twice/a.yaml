vhost: a
queues: {sms: }
