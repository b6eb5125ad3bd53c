exchanges:
  tasks: {type: topic}
  audited: {type: topic}
  guarded: {type: topic, alternate: spare}
  spare: {type: fanout}
  picky: {type: direct, bindings: [{exchange: guarded, keys: ["order.*.paid"]}]}
queues:
  sms: {bindings: [{exchange: tasks, keys: [sms, "sms.*"]}, {exchange: audited, keys: ["mail.*"]}]}
  audit: {bindings: [{exchange: audited, keys: ["#"]}, {exchange: spare}]}
routes:
  - {task: "sms.#", exchange: tasks}
  - {task: "mail.*.#", exchange: audited}
  - {task: "order.#", exchange: guarded}
  - {task: "job", queue: sms}
  - {task: "job.*.#", queue: sms}
  - {task: "job.#", queue: audit}
  - {task: "pdf*", exchange: tasks, key: "sms.*"}
  - {task: "typo.*", exchange: guarded}
schedules:
  lost: {cron: "0 3 1 * MON", task: sms.a.b}
  unrouted: {every: 1m, timezone: UTC, task: nothing}
tests:
  - {task: sms.send, reaches: [audit]}
  - {task: nothing, reaches: sms}
  - {task: sms.send, reaches: [smss]}
  - {exchange: task, reaches: []}
