# Exported from vhost shop.
# Left out: permissions (1), shovel parameters (1), users (1), other vhosts ("/").
# Left out, with their bindings, objects that federation makes for itself: exchange "federation: orders -> b".
# Left out, with their bindings, objects that no file can express (variables expand in values, and this is a name): queue "${tenant}".
# Left out, with their bindings, objects that the broker named: queue "amq.gen-AAAA".
# Marked external, as bindings name them and nothing defines them: exchange "undeclared".
# Kept under ignore, with settings that RabbitMQ 4 refuses: queue "typed as text".
# A broker holds no routes, schedules, tests or consumer settings: add them here.
version: 1
vhost: shop

exchanges:
  orders: {type: direct}
  amq.topic:
    external: true
    bindings: [{exchange: orders, keys: [all]}]
  undeclared: {external: true}

queues:
  capped:
    type: classic
    dead_letter: none
    max_length: 10
    overflow: unset
    bindings: [{exchange: undeclared}]
  new:
    type: classic
    dead_letter: {exchange: "", key: wait}
    bindings:
      - {exchange: orders, keys: ["1"], arguments: {v: "2"}}
      - {exchange: orders, keys: ["1"]}
  "typed as text":
    type: classic
    durable: false
    auto_delete: true
    dead_letter: none
    arguments: {x-message-ttl: "5s"}
    ignore: [refused-setting]
  wait: {type: classic, dead_letter: none, ttl: 50d, arguments: {x-queue-mode: lazy}}

policies:
  mirror: {pattern: "", priority: 1, definition: {ha-mode: all}}
