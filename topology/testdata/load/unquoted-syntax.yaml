exchanges: {logs: {type: topic}}
queues:
  a:
    bindings:
      - {exchange: logs, keys: [*.error, a.*, *]}
      - {exchange: logs, keys: [#]}  # and [*.this] is only a comment
      - exchange: logs
        keys: *.warning
    prefetch: many
routes:
  - {task: #, queue: a}
