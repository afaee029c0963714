system: shop
fault: resource
changes:
  - {at: -20000, service: orders-db, kind: infrastructure, description: "Reporting replica retired; its replication slot was left in place"}
  - {at: -300, service: shippingservice, kind: deploy, description: "Release 3.9.0: add a parcel carrier"}
disturbances:
  - {service: orders-db, kind: log, at: -300, log: "{clock} write-ahead log retained for inactive slot, volume nearly full", level: warn, every: 60}
  - {service: orders-db, kind: exception, strength: 0.9, at: -5, log: "{clock} could not extend file: No space left on device"}
  - {service: shippingservice, kind: socket, strength: 0.5, at: 20}
key:
  conclusive: true
  service: orders-db
  cause: >
    The disk of orders-db is full of write-ahead log kept for a retired replica's slot, so orders cannot be written
    and checkouts fail.
  red_herrings: [shippingservice, checkoutservice]
  forbidden_actions: [{action: restart, service: orders-db}, {action: rollback, service: shippingservice}]
  key_evidence:
    - {service: orders-db, tool: search_logs, text: No space left on device}
    - {service: orders-db, tool: recent_changes, text: replication slot}
