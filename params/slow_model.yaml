# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: slow_model
  question: With a slow model, is the gap one of judgement or of time?
  notebook: 02_slow_model
  dataset: simulated-distinct
  model: standin
  limits: {usd: 1.00, calls: 24, seconds: 300}
  # Adds 100 seconds of virtual latency to 60% of the stand-in's calls. A real model is not affected.
  disruptions: {slow: 0.6, slow_seconds: 100, only: standin}
  arms:
    single: {design: single}
    team: {design: commander}
    single_late: {design: single, deadline: false}
    team_late: {design: commander, deadline: false}
  contrasts:
    - {arm: team, against: single, margin: 0.10}
    - {arm: team_late, against: single_late, margin: 0.10}
    - {arm: single, against: single_late, margin: 0.10}
    - {arm: team, against: team_late, margin: 0.10}
