# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: rewording
  question: Does the answer depend on how we ask?
  notebook: 05_rewording
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    single: {design: single, temperature: 0}
    light: {design: single, temperature: 0, wording: light}
    heavy: {design: single, temperature: 0, wording: heavy}
    team: {design: commander, temperature: 0}
    team_light: {design: commander, temperature: 0, wording: light}
    team_heavy: {design: commander, temperature: 0, wording: heavy}
  contrasts:
    - {arm: heavy, against: single, margin: 0.10}
    - {arm: team_heavy, against: team, margin: 0.10}
