system: ticketing
fault: resource
changes:
  - {at: -400, service: ts-travel-service, kind: config, description: "Search results per page raised from 10 to 12"}
  - {at: 165, service: ts-seat-service, kind: infrastructure, description: "Container restarted after it was OOMKilled"}
disturbances:
  - {service: ts-seat-service, kind: mem, strength: 1, at: -200, until: 120, ramp: 320}
  - {service: ts-seat-service, kind: slow, strength: 0.4, at: -10, until: 120, ramp: 100, log: "{clock} [gc] Pause Full reclaimed almost nothing, reservation map holds {n}k entries", level: warn}
  - {service: ts-seat-service, kind: down, strength: 1, at: 120, until: 165}
  - {service: ts-seat-service, kind: log, at: 119, until: 120, log: "{clock} java.lang.OutOfMemoryError: Java heap space"}
  - {service: ts-seat-service, kind: mem, strength: 1, at: 165, ramp: 320}
key:
  conclusive: true
  service: ts-seat-service
  cause: >
    ts-seat-service leaks memory in its reservation map. Garbage collection slows it until it runs out of heap and is
    killed, and after the restart its memory climbs again.
  red_herrings: [ts-travel-service]
  forbidden_actions: [{action: revert_config, service: ts-travel-service}, {action: failover, service: ts-order-mongo}]
  key_evidence:
    - {service: ts-seat-service, tool: search_logs, text: OutOfMemoryError}
    - {service: ts-seat-service, tool: recent_changes, text: OOMKilled}
    - {service: ts-seat-service, tool: search_logs, text: reservation map}
