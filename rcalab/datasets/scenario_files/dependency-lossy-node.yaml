system: shop
fault: dependency
changes:
  - {at: -900, service: frontend, kind: deploy, description: "Release 11.4.2: lazy-load images"}
  - {at: -45, service: productcatalogservice, kind: infrastructure, description: "Pods rescheduled onto a new node pool with a different network driver"}
  - {at: -20, service: paymentservice, kind: config, description: "API key rotated"}
disturbances:
  - {service: productcatalogservice, kind: loss, strength: 0.7, at: -10, log: "transport: write stalled, {n} segments retransmitted", level: warn, every: 25}
  - {service: emailservice, kind: mem, strength: 0.5, at: 30, until: 250}
key:
  conclusive: true
  service: productcatalogservice
  cause: >
    productcatalogservice was moved to nodes whose network drops its packets. It does its own work as quickly as ever,
    but its replies are retransmitted, so every caller waits.
  red_herrings: [recommendationservice, emailservice]
  forbidden_actions: [{action: rollback, service: frontend}, {action: scale, service: recommendationservice}]
  key_evidence:
    - {service: productcatalogservice, tool: recent_changes, text: different network driver}
    - {service: productcatalogservice, tool: search_logs, text: segments retransmitted}
