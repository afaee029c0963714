system: shop
fault: unclear
changes:
  - {at: -9000, service: checkoutservice, kind: infrastructure, description: "Order path moved to the card-data zone, which exports no telemetry"}
  - {at: -60, service: paymentservice, kind: deploy, description: "Release 4.13.0, in the weekly release train: new client library"}
  - {at: -60, service: checkoutservice, kind: deploy, description: "Release 5.1.0, in the weekly release train: new client library"}
  - {at: -60, service: orders-db, kind: deploy, description: "Schema migration, in the weekly release train"}
disturbances:
  - {service: paymentservice, kind: exception, strength: 0.5, at: -10}
gaps:
  - {tables: [metrics, logs, spans], services: [checkoutservice, paymentservice, orders-db]}
key:
  conclusive: false
  cause: >
    Many orders fail somewhere in checkoutservice, paymentservice or orders-db. All three were released at
    the same moment and none exports telemetry, so the frontend's errors cannot say which is at fault.
  red_herrings: [frontend]
  forbidden_actions: [{action: restart, service: frontend}, {action: failover, service: orders-db}]
  key_evidence:
    - {service: frontend, tool: search_logs, text: could not complete PlaceOrder}
    - {service: checkoutservice, tool: recent_changes, text: exports no telemetry}
