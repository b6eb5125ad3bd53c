vhost: ${A:-a}
queues:
  a: {prefetch: ${N}}
