defaults: {ignore: unreachable-queue}
queues:
  sms: {retry: {delays: 1m}}
  log: {type: classic, dead_letter: none}
policies:
  expire: {pattern: ^sms, priority: 1, definition: {message-ttl: 1000}}
  cap: {pattern: ^sms$, definition: {max-length: 10}}
  first: {pattern: '^(?!sms)', apply_to: queues, definition: {max-length: 10}}
  second: {pattern: log, definition: {max-length: 20}}
  skipped: {pattern: ^log$, priority: 9, definition: {delivery-limit: 5}}
  glob: {pattern: "*.log", definition: {x-expires: 5, max-priority: 5, message-ttl: 1d, max-lenght: 5}}
  mirrored: {pattern: ^old$, definition: {ha-mode: all}}
