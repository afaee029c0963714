# Calls a paid API. Requires GEMINI_API_KEY and the RE2 dataset; see docs/running-a-study.md.
study:
  name: re2_sampling
  question: Is it coordination, or just more samples?
  notebook: 03_sampling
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
    hot2: {design: single, temperature: 1, sample: 2}
    hot3: {design: single, temperature: 1, sample: 3}
    vote3: {design: vote, of: [hot1, hot2, hot3]}
  contrasts:
    - {arm: vote3, against: team, margin: 0.10}
    - {arm: vote3, against: single, margin: 0.10}
