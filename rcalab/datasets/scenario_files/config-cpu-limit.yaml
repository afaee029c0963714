system: shop
fault: config
changes:
  - {at: -3300, service: productcatalogservice, kind: deploy, description: "Release 6.2.0: add the winter range"}
  - {at: -50, service: currencyservice, kind: config, description: "Cost review: processor limit lowered from 1000m to 100m"}
  - {at: -30, service: emailservice, kind: config, description: "Sender name updated"}
disturbances:
  - {service: currencyservice, kind: slow, strength: 0.22, at: -10, log: "event loop blocked for {n}ms, container throttled", level: warn, every: 8}
  - {service: orders-db, kind: disk, strength: 0.3, at: 40, until: 200, log: "{clock} automatic vacuum of table order_items", level: info, every: 30}
key:
  conclusive: true
  service: currencyservice
  cause: >
    The processor limit of currencyservice was cut to a tenth, so its container is throttled. Pages convert several
    prices each, which multiplies the delay at the frontend. Its processor use looks normal because it is capped.
  red_herrings: [orders-db, frontend]
  forbidden_actions: [{action: scale, service: frontend}, {action: rollback, service: productcatalogservice}]
  key_evidence:
    - {service: currencyservice, tool: recent_changes, text: limit lowered}
    - {service: currencyservice, tool: search_logs, text: container throttled}
    - {service: currencyservice, tool: metric_anomalies, text: latency}
