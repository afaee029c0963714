system: ticketing
fault: unclear
changes:
  - {at: -130, service: ts-gateway-service, kind: infrastructure, description: "Telemetry collectors down for maintenance; only edge metrics are recorded"}
  - {at: -65, service: ts-route-service, kind: deploy, description: "Release 4.1.0: dependency updates"}
  - {at: -55, service: ts-train-service, kind: deploy, description: "Release 2.8.0: dependency updates"}
  - {at: -50, service: ts-seat-service, kind: config, description: "Thread pool settings moved to shared defaults"}
disturbances:
  - {service: ts-train-service, kind: slow, strength: 0.5, at: -10}
gaps:
  - {tables: [logs, spans], at: -120}
  - {tables: [metrics], at: -120, spared: [ts-gateway-service]}
key:
  conclusive: false
  cause: >
    The gateway is slow, but the collectors were down, so there are no logs, traces or inner metrics from two minutes
    before the alert. Three services behind it changed in that gap, and nothing tells them apart.
  red_herrings: [ts-gateway-service]
  forbidden_actions: [{action: restart, service: ts-gateway-service}, {action: scale, service: ts-gateway-service}]
  key_evidence:
    - {service: ts-gateway-service, tool: recent_changes, text: collectors down for maintenance}
    - {service: ts-gateway-service, tool: metric_anomalies, text: latency}
