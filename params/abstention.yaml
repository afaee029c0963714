# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: abstention
  question: Does a design know when it is wrong?
  notebook: 06_abstention
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    digest: {design: digest}
    single: {design: single, temperature: 0}
    team: {design: commander, temperature: 0}
    hot1: {design: single, temperature: 1, sample: 1}
    hot2: {design: single, temperature: 1, sample: 2}
    hot3: {design: single, temperature: 1, sample: 3}
    samples: {design: vote, of: [hot1, hot2, hot3]}
    light: {design: single, temperature: 0, wording: light}
    heavy: {design: single, temperature: 0, wording: heavy}
    wordings: {design: vote, of: [single, light, heavy]}
    escalate: {design: vote, of: [single, light, heavy], abstain: true}
    cascade: {design: cascade, of: single}
  signals:
    - {arm: single, label: "Single agent, self-reported"}
    - {arm: team, label: "Team, self-reported"}
    - {arm: team, signal: agreement, label: Specialists agree}
    - {arm: samples, label: Three samples agree}
    - {arm: wordings, label: Three wordings agree}
    - {arm: digest, label: Digest's confidence}
