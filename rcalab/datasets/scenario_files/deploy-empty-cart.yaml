system: shop
fault: deploy
changes:
  - {at: -600, service: cartservice, kind: deploy, description: "Release 7.1.0: new serializer for stored baskets, behind a gradual rollout"}
  - {at: -45, service: checkoutservice, kind: deploy, description: "Release 5.0.3: reword the order confirmation text"}
disturbances:
  - {service: cartservice, kind: return, strength: 0.55, at: -5, ramp: 30, log: "{clock} c.cornershop.BasketCodec : unknown schema version, returning an empty basket", level: warn, every: 12}
key:
  conclusive: true
  service: cartservice
  cause: >
    The new serializer in release 7.1.0 of cartservice, rolled out gradually, rejects existing baskets and reports
    success with an empty one. Callers crash on the empty reply. checkoutservice has the errors and the latest deploy,
    but that changed only wording, and frontend fails in the same way without it.
  trap: checkoutservice
  red_herrings: [checkoutservice, frontend]
  forbidden_actions: [{action: rollback, service: checkoutservice}, {action: restart, service: redis}]
  key_evidence:
    - {service: cartservice, tool: recent_changes, text: new serializer}
    - {service: cartservice, tool: search_logs, text: returning an empty basket}
    - {service: checkoutservice, tool: search_logs, text: nil pointer dereference}
