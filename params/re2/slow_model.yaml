# Calls a paid API. Requires GEMINI_API_KEY and the RE2 dataset; see docs/running-a-study.md.
study:
  name: re2_slow_model
  question: With a slow model, is the gap one of judgement or of time?
  notebook: 02_slow_model
  dataset: data/rcaeval
  split: dev
  incidents: 45
  model: {provider: gemini, name: gemini-3.8-flash, max_output_tokens: 16384, timeout: 900}
  limits: {usd: 1.00, calls: 24, seconds: 1800}
  cap_usd: 45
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
