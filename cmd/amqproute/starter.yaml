# How messages flow. `amqproute check` proves this file offline, and
# `amqproute apply` makes the broker match it.
version: 1

# Exchanges pass a message on by its routing key: topic, direct, fanout or headers.
exchanges:
  tasks: {type: topic}

# Queues are durable quorum queues unless they say otherwise. A message that
# fails its last retry waits in <queue>.dead: see `amqproute dead list`.
queues:
  mail:
    bindings:
      # In a pattern, * is one word and # is any number of words. Quote both.
      - {exchange: tasks, keys: ["mail.#"]}
    retry: {delays: [5s, 1m, 10m]}
  reports:
    bindings:
      - {exchange: tasks, keys: ["report.*"]}
    concurrency: 2
    retry: {max_retries: 5, delay: 30s}

# Routes send a task name to an exchange. The first match wins, and the task
# name is the routing key. Try `amqproute route mail.welcome`.
routes:
  - {task: "mail.#", exchange: tasks}
  - {task: "report.*", exchange: tasks}

# Uncomment to let publishers delay a message, as in `publish --delay 1h`.
# delayed_delivery: {max: 30d}

# `amqproute check` fails if one of these no longer holds.
tests:
  - {task: mail.welcome, reaches: [mail]}
  - {task: report.sales, reaches: [reports]}
