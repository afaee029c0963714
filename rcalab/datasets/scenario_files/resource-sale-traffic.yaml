system: shop
fault: resource
changes:
  - {at: -2500, service: currencyservice, kind: deploy, description: "Release 1.7.7: update exchange rate source"}
  - {at: -60, service: frontend, kind: infrastructure, description: "Flash sale announced to all subscribers, as planned"}
  - {at: 20, service: recommendationservice, kind: infrastructure, description: "Autoscaler wants 6 replicas but is held at its maximum of 2"}
disturbances:
  - {service: frontend, kind: surge, strength: 0.6, at: -20, ramp: 40}
  - {service: recommendationservice, kind: cpu, strength: 1, at: -15, ramp: 40}
  - {service: recommendationservice, kind: slow, strength: 0.65, at: -5, ramp: 40, log: "{clock} Recommender: all workers busy, {n} requests queued", level: warn, every: 5}
key:
  conclusive: true
  service: recommendationservice
  cause: >
    A planned sale nearly tripled the traffic. Every service copes except recommendationservice, which is held at its
    replica limit, runs out of processor and queues requests, so pages wait for it.
  red_herrings: [frontend, currencyservice]
  forbidden_actions: [{action: rollback, service: currencyservice}, {action: restart, service: recommendationservice}]
  key_evidence:
    - {service: recommendationservice, tool: metric_anomalies, text: cpu}
    - {service: recommendationservice, tool: search_logs, text: all workers busy}
    - {service: recommendationservice, tool: recent_changes, text: held at its maximum}
