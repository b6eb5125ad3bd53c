# Each of these resembles a mistake, and is none.
exchanges:
  tasks: {type: topic}
  logs: {type: topic}
  mixed: {type: topic}
  front: {type: fanout}
  inner: {type: topic, internal: true, bindings: [{exchange: tasks, keys: ["*.eu"]}, {exchange: front}]}
  regions: {type: headers}
  theirs: {type: topic, external: true}
  hashed: {type: x-consistent-hash, arguments: {x-own: 1}}
  wait: {type: direct}
queues:
  split: {bindings: [{exchange: tasks, keys: [a, "a.*", "a.*.*.#"]}]}
  europe: {bindings: [{exchange: inner, keys: ["a.*"]}, {exchange: regions, headers: {region: eu}}]}
  archive: {bindings: [{exchange: logs, keys: "#"}, {exchange: mixed, keys: "#"}, {exchange: front}]}
  shard: {bindings: [{exchange: hashed, keys: "1"}, {exchange: mixed, keys: special}]}
  work: {dead_letter: {exchange: wait}, bindings: [{exchange: mixed, keys: job}]}
  wait: {ttl: 5s, dead_letter: {exchange: "", key: back}, bindings: [{exchange: wait, keys: job}]}
  back: {dead_letter: none, delivery_limit: -1}
  borrowed: {external: true}
  covered: {dead_letter: none, bindings: [{exchange: front}]}
routes:
  - {task: "a.#", exchange: tasks}
  - {task: "log.#", exchange: logs}
  - {task: "all.#", exchange: front}
  - {task: "region.*", exchange: regions}
  - {task: "their.*", exchange: theirs}
  - {task: "shard.*", exchange: hashed}
  - {task: "#", exchange: mixed}
policies:
  general: {pattern: '^(split|archive)$', definition: {max-length: 10}}
  special: {pattern: ^split$, priority: 1, definition: {max-length: 20}}
  parked: {pattern: '\.dead$', definition: {max-length: 10, overflow: reject-publish}}
  letters: {pattern: ^covered$, definition: {dead-letter-exchange: logs}}
tests:
  - {task: a.eu, reaches: [europe, split]}
  - {exchange: regions, headers: {region: eu}, reaches: europe}
