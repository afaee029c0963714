# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: quickstart
  question: Does one agent with tools beat the rules that need no model?
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    baro: {design: baro}
    digest: {design: digest}
    single: {design: single, temperature: 0}
  contrasts:
    - {arm: digest, against: baro}
    - {arm: single, against: digest, margin: 0.10}
