# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: sampling
  question: Is it coordination, or just more samples?
  notebook: 03_sampling
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
    hot1: {design: single, temperature: 1, sample: 1}
    hot2: {design: single, temperature: 1, sample: 2}
    hot3: {design: single, temperature: 1, sample: 3}
    vote3: {design: vote, of: [hot1, hot2, hot3]}
  contrasts:
    - {arm: vote3, against: team, margin: 0.10}
    - {arm: vote3, against: single, margin: 0.10}
