# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: pseudonyms
  question: Does the model read the telemetry, or remember the benchmark?
  notebook: 04_pseudonyms
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    digest: {design: digest}
    digest_hidden: {design: digest, pseudonyms: true}
    single: {design: single, temperature: 0}
    single_hidden: {design: single, temperature: 0, pseudonyms: true}
    single_kinds: {design: single, temperature: 0, pseudonyms: keep_kinds}
    team: {design: commander, temperature: 0}
    team_hidden: {design: commander, temperature: 0, pseudonyms: true}
  contrasts:
    - {arm: single_hidden, against: single, margin: 0.10}
    - {arm: team_hidden, against: team, margin: 0.10}
    - {arm: single_kinds, against: single_hidden, margin: 0.10}
