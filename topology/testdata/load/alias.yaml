queues:
  a: {bindings: [{exchange: amq.topic, keys: [*error]}]}
