# Calls a paid API. Requires GEMINI_API_KEY and the RE2 dataset; see docs/running-a-study.md.
study:
  name: re2_single_vs_team
  question: Does a team beat one agent?
  notebook: 01_single_vs_team
  dataset: data/rcaeval
  split: dev
  incidents: 45
  model: gemini:gemini-3.1-flash-lite
  limits: {usd: 0.33, calls: 24, seconds: 300}
  cap_usd: 7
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
