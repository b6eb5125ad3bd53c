defaults: {ignore: unreachable-queue}
exchanges:
  work: {type: direct}
  wait: {type: fanout}
  parking: {type: direct}
queues:
  work: {ttl: 1m, dead_letter: {exchange: wait}, bindings: [{exchange: work, keys: job}]}
  wait: {ttl: 5s, dead_letter: {exchange: work, key: job}, bindings: [{exchange: wait}]}
  parked: {bindings: [{exchange: parking, keys: parked}]}
  wrong-key: {dead_letter: {exchange: parking}, bindings: [{exchange: work, keys: other}]}
  wrong-name: {dead_letter: {exchange: parkign}}
  bare: {dead_letter: none}
  typos: {arguments: {x-mesage-ttl: 5, max-length: 5, x-max-in-memory-length: 5, team: billing}}
  starved: {prefetch: 2, concurrency: 8}
  trimmed: {type: classic, max_length: 100}
  hasty: {overflow: drop-head}
  futile: {overflow: unset, dead_letter: {exchange: wait, strategy: at-least-once}}
  fleeting: {type: classic, durable: false, retry: {delays: 1s}}
  slow: {timeout: 2h}
  slower: {timeout: 10m, arguments: {x-consumer-timeout: 300000}}
  patient: {timeout: 2h}
policies:
  patient: {pattern: ^patient$, definition: {consumer-timeout: 14460000}}
