# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: vote_at_equal_spend
  question: Does a team beat a vote that costs the same?
  notebook: 14_vote_at_equal_spend
  dataset: simulated-distinct
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    agent: {design: single, temperature: 1, samples: 5, label: Single agent}
    team: {design: commander, temperature: 0, label: Team}
  contrasts:
    - {arm: team, against: agent, margin: 0.10}
