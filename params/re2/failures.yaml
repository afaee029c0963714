# Calls a paid API. Requires GEMINI_API_KEY and the RE2 dataset; see docs/running-a-study.md.
study:
  name: re2_failures
  question: How do the designs fail?
  notebook: 07_failures
  dataset: data/rcaeval
  split: dev
  incidents: 45
  model: gemini:gemini-3.1-flash-lite
  limits: {usd: 0.33, calls: 24, seconds: 300}
  cap_usd: 7
  arms:
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
    hot1: {design: single, temperature: 1, sample: 1}
    heavy: {design: single, temperature: 0, wording: heavy}
    single_hidden: {design: single, temperature: 0, pseudonyms: true}
    team_heavy: {design: commander, temperature: 0, wording: heavy}
    team_hidden: {design: commander, temperature: 0, pseudonyms: true}
