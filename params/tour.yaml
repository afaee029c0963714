# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: tour
  question: What broke, and how do one agent and a team find out?
  notebook: 00_tour
  dataset: simulated
  incidents: 6
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    digest: {design: digest}
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
