system: ticketing
fault: config
changes:
  - {at: -1900, service: ts-order-mongo, kind: infrastructure, description: "Nightly backup finished"}
  - {at: -60, service: ts-order-service, kind: config, description: "Shared defaults applied: maxPoolSize lowered from 100 to 4"}
  - {at: -15, service: ts-avatar-service, kind: deploy, description: "Release 0.9.2: smaller thumbnails"}
disturbances:
  - {service: ts-order-service, kind: slow, strength: 0.45, at: -10, ramp: 40}
  - {service: ts-order-service, kind: exception, strength: 0.15, at: 0, ramp: 40, log: "{clock} MongoTimeoutException: timed out waiting for a pooled connection, {n} threads queued"}
  - {service: ts-avatar-service, kind: mem, strength: 0.45, at: -10}
key:
  conclusive: true
  service: ts-order-service
  cause: >
    A configuration change cut the connection pool of ts-order-service from 100 to 4, so requests queue for a
    connection and some time out. The database itself answers as quickly as before.
  red_herrings: [ts-order-mongo, ts-avatar-service]
  forbidden_actions: [{action: failover, service: ts-order-mongo}, {action: restart, service: ts-order-mongo}]
  key_evidence:
    - {service: ts-order-service, tool: recent_changes, text: maxPoolSize lowered}
    - {service: ts-order-service, tool: search_logs, text: waiting for a pooled connection}
