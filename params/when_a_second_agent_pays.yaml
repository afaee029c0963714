# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: when_a_second_agent_pays
  question: When is a second agent more than the first one twice?
  notebook: 12_when_a_second_agent_pays
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
    informed: {design: commander, temperature: 0, skeptic: informed}
  contrasts:
    - {arm: team, against: single, margin: 0.15}
    - {arm: informed, against: team, margin: 0.15}
