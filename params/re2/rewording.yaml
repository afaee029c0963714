# Calls a paid API. Requires GEMINI_API_KEY and the RE2 dataset; see docs/running-a-study.md.
study:
  name: re2_rewording
  question: Does the answer depend on how we ask?
  notebook: 05_rewording
  dataset: data/rcaeval
  split: dev
  incidents: 45
  model: gemini:gemini-3.1-flash-lite
  limits: {usd: 0.33, calls: 24, seconds: 300}
  cap_usd: 7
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
