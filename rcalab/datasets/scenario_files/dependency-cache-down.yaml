system: shop
fault: dependency
changes:
  - {at: -7000, service: cartservice, kind: deploy, description: "Release 7.0.4: update logging library"}
  - {at: -20, service: redis, kind: infrastructure, description: "Pod evicted when its node was drained; the replacement is pending on a volume"}
  - {at: -12, service: recommendationservice, kind: config, description: "Suggestions per page raised from 4 to 5"}
disturbances:
  - {service: redis, kind: down, strength: 1, at: -8}
  - {service: redis, kind: log, at: -9, until: -8, log: "{clock} received SIGTERM, scheduling shutdown", level: warn}
key:
  conclusive: true
  service: redis
  cause: >
    A node drain evicted redis and its replacement cannot start, so cartservice is refused on every call and almost
    every page fails.
  red_herrings: [cartservice, recommendationservice]
  forbidden_actions: [{action: rollback, service: cartservice}, {action: restart, service: cartservice}]
  key_evidence:
    - {service: redis, tool: recent_changes, text: node was drained}
    - {service: cartservice, tool: search_logs, text: connection refused}
