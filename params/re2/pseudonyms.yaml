# Calls a paid API. Requires GEMINI_API_KEY and the RE2 dataset; see docs/running-a-study.md.
study:
  name: re2_pseudonyms
  question: Does the model read the telemetry, or remember the benchmark?
  notebook: 04_pseudonyms
  dataset: data/rcaeval
  split: dev
  incidents: 45
  model: gemini:gemini-3.1-flash-lite
  limits: {usd: 0.33, calls: 24, seconds: 300}
  cap_usd: 7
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
