# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: sweep
  question: Which settings of one agent matter?
  notebook: 13_sweep
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    agent:
      design: single
      grid: {temperature: [0, 1], wording: [original, heavy], limits.calls: [1, 24]}
