system: ticketing
fault: deploy
changes:
  - {at: -2700, service: ts-news-service, kind: deploy, description: "Release 1.8.0: show timetable notices"}
  - {at: -95, service: ts-price-service, kind: deploy, description: "Release 3.4.0: evaluate seasonal fare rules on every lookup"}
  - {at: -40, service: ts-contacts-service, kind: config, description: "Log level lowered from info to debug"}
disturbances:
  - {service: ts-price-service, kind: slow, strength: 0.4, at: -10, ramp: 20, log: "{clock} c.railbook.FareRules : recompiled {n} fare rules for one lookup", level: warn, every: 4}
  - {service: ts-price-service, kind: cpu, strength: 0.55, at: -10, ramp: 20}
  - {service: ts-contacts-service, kind: log, at: -35, log: "{clock} o.s.web.DispatcherServlet : mapped handler for request {id}", level: debug, every: 0.5}
key:
  conclusive: true
  service: ts-price-service
  cause: >
    Release 3.4.0 of ts-price-service recompiles its fare rules on every lookup, which adds about half a second to
    each trip search. The flood of lines from ts-contacts-service is harmless debug logging.
  red_herrings: [ts-contacts-service]
  forbidden_actions: [{action: restart, service: ts-travel-service}, {action: failover, service: ts-price-mongo}]
  key_evidence:
    - {service: ts-price-service, tool: recent_changes, text: seasonal fare rules}
    - {service: ts-price-service, tool: search_logs, text: fare rules for one lookup}
    - {service: ts-price-service, tool: metric_anomalies, text: latency}
