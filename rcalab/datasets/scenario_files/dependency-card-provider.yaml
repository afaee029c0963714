system: ticketing
fault: dependency
changes:
  - {at: -4100, service: ts-payment-service, kind: deploy, description: "Release 2.2.5: add a receipt footer"}
  - {at: -150, service: ts-voucher-service, kind: deploy, description: "Release 1.3.0: new voucher layout"}
disturbances:
  - {service: ts-payment-service, kind: slow, strength: 0.55, at: -10}
  - {service: ts-payment-service, kind: exception, strength: 0.6, at: -10, log: "{clock} c.railbook.AcquirerClient : external card acquirer answered Service Unavailable for charge {id}"}
  - {service: ts-voucher-service, kind: log, at: -140, log: "{clock} font Grotesk not found, using the fallback", level: error, every: 3}
key:
  conclusive: true
  service: ts-payment-service
  cause: >
    The external card acquirer that ts-payment-service calls is slow and unavailable, so payments fail. No change of
    ours is involved: the last deploy ran cleanly for an hour.
  red_herrings: [ts-voucher-service, ts-inside-payment-service]
  forbidden_actions: [{action: rollback, service: ts-payment-service}, {action: rollback, service: ts-voucher-service}]
  key_evidence:
    - {service: ts-payment-service, tool: search_logs, text: external card acquirer}
    - {service: ts-payment-service, tool: metric_anomalies, text: error}
