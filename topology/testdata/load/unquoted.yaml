exchanges: {logs: {type: topic}}
queues:
  a:
    bindings:
      - exchange: logs
        keys: #
      - exchange: logs
        keys:
          - #.error
      - exchange: logs
        keys: [a, #.b,
               c]
routes:
  - task: #
    queue: a
