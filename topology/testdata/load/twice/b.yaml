vhost: b
queues: {sms: }
