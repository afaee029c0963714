# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: failures
  question: How do the designs fail?
  notebook: 07_failures
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
    hot1: {design: single, temperature: 1, sample: 1}
    heavy: {design: single, temperature: 0, wording: heavy}
    single_hidden: {design: single, temperature: 0, pseudonyms: true}
    team_heavy: {design: commander, temperature: 0, wording: heavy}
    team_hidden: {design: commander, temperature: 0, pseudonyms: true}
