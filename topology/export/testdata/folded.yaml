version: 1
vhost: shop

exchanges:
  broadcast:
    type: fanout
    internal: true
    bindings: [{exchange: tasks, keys: [cache.flush]}]
  regions: {type: headers}
  tasks: {type: topic, alternate: broadcast}

queues:
  audit:
    type: classic
    dead_letter: none
    ttl: 7d
    bindings:
      - {exchange: regions, match: all, headers: {region: eu, tier: 1, weight: 1.0}}
      - {exchange: tasks, keys: ["#"]}
  cache:
    max_length: 100
    bindings: [{exchange: broadcast}]
  events: {type: stream, max_bytes: 2GiB, arguments: {x-max-age: "7D"}}
  legacy: {retry: {delays: [1m]}, dead_letter: none}
  orders: {dead_letter: {exchange: tasks, key: order.failed}, overflow: unset}
  other: {}
  sms:
    retry: {delays: [5s, 1m, 10m]}
    bindings: [{exchange: tasks, keys: [otp, "sms.*"]}]

policies:
  cap: {pattern: "^audit$", apply_to: queues, priority: 2, definition: {max-length: 1000}}

delayed_delivery: {max: 48d13h}
