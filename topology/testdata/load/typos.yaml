version: 2
exchanges:
  tasks: {type: topik}
  events: {tpye: fanout}
  bare:
queues:
  sms:
    bindings: [{exchange: taks, routing_key: a}]
    prefech: 10
    x-expires: 5
    ttl: 1s
    ttl: 2s
  mail: {prefetch:5}
  sms: {}
routes:
  - {task: a, queue: mial}
  - {task: b}
  - {task: c, exchange: tasks, queue: sms}
shedules: {}
