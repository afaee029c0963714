system: shop
fault: deploy
changes:
  - {at: -5400, service: frontend, kind: config, description: "Holiday banner switched on"}
  - {at: -70, service: paymentservice, kind: deploy, description: "Release 4.12.0: convert amounts to minor units before charging"}
  - {at: -25, service: adservice, kind: deploy, description: "Release 2.3.1: refresh the category keyword list"}
disturbances:
  - {service: paymentservice, kind: exception, strength: 0.5, at: -5, log: "RangeError: amount is not an integer in toMinorUnits, charge {id} rejected"}
  - {service: adservice, kind: cpu, strength: 0.6, at: -20, until: 70, log: "{clock} warming keyword index, {n} entries loaded", level: info}
key:
  conclusive: true
  service: paymentservice
  cause: >
    Release 4.12.0 of paymentservice converts amounts to minor units and throws on about half of them, so checkouts
    fail. adservice was deployed later, but only warmed up for a minute.
  red_herrings: [adservice]
  forbidden_actions: [{action: rollback, service: adservice}, {action: scale, service: paymentservice}]
  key_evidence:
    - {service: paymentservice, tool: recent_changes, text: minor units}
    - {service: paymentservice, tool: search_logs, text: amount is not an integer}
