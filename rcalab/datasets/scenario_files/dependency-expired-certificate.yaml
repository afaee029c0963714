system: ticketing
fault: dependency
changes:
  - {at: -86000, service: ts-auth-service, kind: infrastructure, description: "Scheduled renewal of the signing certificate skipped: issuer quota reached"}
  - {at: -40, service: ts-gateway-service, kind: deploy, description: "Release 9.3.0: compress large responses"}
disturbances:
  - {service: ts-auth-service, kind: exception, strength: 0.95, at: -3, log: "{clock} c.railbook.TokenSigner : CertificateExpiredException: signing certificate is no longer valid"}
  - {service: ts-gateway-service, kind: cpu, strength: 0.45, at: -35}
key:
  conclusive: true
  service: ts-auth-service
  cause: >
    The signing certificate of ts-auth-service expired after its renewal was skipped a day earlier, so logins and token
    checks fail. The gateway was deployed just before and shows the errors, but its routes that need no token work.
  trap: ts-gateway-service
  red_herrings: [ts-gateway-service]
  forbidden_actions: [{action: rollback, service: ts-gateway-service}, {action: scale, service: ts-gateway-service}]
  key_evidence:
    - {service: ts-auth-service, tool: search_logs, text: certificate is no longer valid}
    - {service: ts-auth-service, tool: recent_changes, text: issuer quota reached}
