exchanges:
  logs: {type: topic, alternate: nowhere}
  exact: {type: direct, alternate: empty}
  empty: {type: fanout, arguments: {x-alternate-exchange: logs}}
  regions: {type: headers}
  inner: {type: topic, internal: true, bindings: [{exchange: logs, keys: ["eu.#"]}]}
queues:
  a:
    bindings:
      - {exchange: logs, keys: ["error*"]}
      - {exchange: logs}
      - {exchange: exact, keys: ["a.*"], headers: {a: b}}
      - {exchange: amq.fanout, keys: [only]}
      - {exchange: regions, headers: {x-tenant: a, region: eu}}
  never: {bindings: [{exchange: regions, match: any, headers: {x-tenant: a}}]}
  america: {bindings: [{exchange: inner, keys: ["us.*"]}]}
  unbound: {}
