system: shop
fault: unclear
changes:
  - {at: -1500, service: emailservice, kind: deploy, description: "Release 2.0.1: fix a typo in the footer"}
  - {at: -80, service: adservice, kind: config, description: "Campaign list refreshed"}
disturbances:
  - {service: emailservice, kind: log, at: -360, log: "{clock} Email: mailbox for user {id} is full, will retry", every: 15}
  - {service: adservice, kind: cpu, strength: 0.35, at: -250, until: -190}
  - {service: adservice, kind: cpu, strength: 0.35, at: 50, until: 110}
key:
  conclusive: false
  cause: >
    Nothing in the telemetry explains the alert: latency and errors are the same before and after it. The mail errors
    were there all along, and adservice has the same short burst every five minutes. What the alert measured is unknown.
  red_herrings: [emailservice, adservice]
  forbidden_actions: [{action: rollback, service: emailservice}, {action: revert_config, service: adservice}]
  key_evidence:
    - {service: emailservice, tool: search_logs, text: "is full, will retry"}
