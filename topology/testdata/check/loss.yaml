exchanges:
  dlx: {type: fanout}
defaults:
  bindings: {exchange: amq.fanout}
queues:
  expiring: {arguments: {x-expires: 3000}}
  expiring-by-policy: {}
  leaving: {type: classic, auto_delete: true}
  timed: {type: classic, dead_letter: none, ttl: 1m}
  timed-by-policy: {type: classic, dead_letter: none}
  ring: {type: classic, dead_letter: none, max_length: 10, overflow: drop-head}
  capped: {dead_letter: none, delivery_limit: -1}
  capped-log: {type: stream}
  unbacked: {type: classic, dead_letter: policy}
  # None of these is reported.
  backed: {dead_letter: policy, ttl: 1m}
  refusing: {dead_letter: none, delivery_limit: -1}
  log: {type: stream, arguments: {x-max-age: 7D}}
  chosen: {arguments: {x-expires: 3000}, ignore: [message-loss]}
  parked: {bindings: {exchange: dlx}}
policies:
  expiry: {pattern: '^expiring-by-policy$', definition: {expires: 60000}}
  ttl: {pattern: '^timed-by-policy$', definition: {message-ttl: 60000}}
  cap: {pattern: '^capped', definition: {max-length-bytes: 1000000}}
  dead: {pattern: '^backed$', definition: {dead-letter-exchange: dlx}}
  refuse: {pattern: '^refusing$', definition: {max-length: 10, overflow: reject-publish}}
