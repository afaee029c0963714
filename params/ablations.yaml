# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: ablations
  question: Which information does an agent need?
  notebook: 15_ablations
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    agent: {design: single, temperature: 0, label: Everything}
    no_digest: {design: single, temperature: 0, withhold: [digest], label: No digest}
    no_metrics: {design: single, temperature: 0, withhold: [metrics], label: No metrics}
    no_logs: {design: single, temperature: 0, withhold: [logs], label: No logs}
    no_traces: {design: single, temperature: 0, withhold: [traces], label: No traces}
    late: {design: single, temperature: 0, alert_delay_seconds: 60, label: Alert 60 s late}
    shuffled: {design: single, temperature: 0, candidate_order: shuffled, label: Shuffled candidates}
  contrasts:
    - {arm: no_digest, against: agent, margin: 0.10}
    - {arm: no_metrics, against: agent}
    - {arm: no_logs, against: agent}
    - {arm: no_traces, against: agent}
    - {arm: late, against: agent}
    - {arm: shuffled, against: agent, margin: 0.10}
