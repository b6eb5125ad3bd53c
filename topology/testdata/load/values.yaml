vhost: ${AMQPROUTE_NEVER_SET}
owns: a.*, b.*
delayed_delivery: {max: 20000d}
defaults: {prefetch: 1.5}
queues:
  a: {ttl: 5000, max_bytes: 10M, durable: maybe, rate_limit: fast, concurrency: {min: 9, max: 2}}
  b: {dead_letter: parking, retry: 3, timeout: }
  c: {retry: {max_retries: 3}}
  d: {retry: {max_retries: 99, delay: 1s, factor: 2}}
  e: {ttl: 1s, arguments: {x-message-ttl: 1000, x-queue-type: classic, x-dead-letter-exchange: x}}
  f:
    bindings:
      - {exchange: amq.headers, headers: {country: NO, zip: 01234, id: 99999999999999999999}}
      - {exchange: amq.topic, keys: []}
  "g\n":
schedules:
  a: {cron: "0 3 * *", task: t, timezone: Paris}
  b: {cron: "0 0 30 2 *", every: 1s, task: t}
policies:
  a: {pattern: a, definition: {}, ignore: [syntax]}
