# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: how_many_incidents
  question: How many incidents does a claim need?
  notebook: 08_how_many_incidents
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    baro: {design: baro}
    digest: {design: digest}
  contrasts:
    - {arm: digest, against: baro, margin: 0.10}
