exchanges:
  amq.mine: {type: direct}
  hidden: {type: fanout, internal: true}
  a.in: {type: fanout}
queues:
  a: {max_priority: 5, auto_delete: true}
  a.dead: {dead_letter: none}
  b: {type: classic, delivery_limit: 5, arguments: {x-expires: 0}}
  c: {type: stream, retry: {delays: 1s}}
  d: {overflow: reject-publish-dlx}
  silenced: {durable: false, ignore: refused-setting}
routes:
  - {task: a, exchange: hidden}
