# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: single_vs_team
  question: Does a team beat one agent?
  notebook: 01_single_vs_team
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    baro: {design: baro}
    digest: {design: digest}
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
    cascade: {design: cascade, of: single}
  contrasts:
    - {arm: team, against: single, margin: 0.10}
    - {arm: single, against: digest, margin: 0.10}
    - {arm: cascade, against: single, margin: 0.10}
