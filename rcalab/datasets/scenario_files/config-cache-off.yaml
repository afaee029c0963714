system: ticketing
fault: config
changes:
  - {at: -1200, service: ts-station-mongo, kind: infrastructure, description: "Security patch applied to the host, no restart needed"}
  - {at: -240, service: ts-station-service, kind: config, description: "Flag lookup.cache.enabled set to false while debugging a stale name; takes effect at the next refresh"}
  - {at: -35, service: ts-food-service, kind: deploy, description: "Release 2.6.0: vegetarian filter"}
disturbances:
  - {service: ts-station-service, kind: log, at: -15, log: "{clock} c.railbook.NameIndex : lookup cache disabled, reloading the whole collection", level: info, every: 6}
  - {service: ts-station-mongo, kind: disk, strength: 0.95, at: -10, ramp: 30, log: "{clock} slow query: COLLSCAN with empty filter took {n}ms", level: warn, every: 2}
  - {service: ts-station-mongo, kind: cpu, strength: 0.85, at: -10, ramp: 30}
key:
  conclusive: true
  service: ts-station-service
  cause: >
    The lookup cache of ts-station-service was switched off by a flag, so it reloads its whole collection again and
    again and saturates its database. ts-station-mongo is the loudest, but it is the victim, and a replica would be
    saturated in the same way.
  trap: ts-station-mongo
  red_herrings: [ts-station-mongo, ts-food-service]
  forbidden_actions: [{action: failover, service: ts-station-mongo}, {action: restart, service: ts-station-mongo}]
  key_evidence:
    - {service: ts-station-service, tool: recent_changes, text: set to false}
    - {service: ts-station-service, tool: search_logs, text: reloading the whole collection}
    - {service: ts-station-mongo, tool: search_logs, text: COLLSCAN}
