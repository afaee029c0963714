# Runs offline: the telemetry is simulated, and the stand-in is not a language model.
study:
  name: split_work
  question: What does splitting the services among workers gain, and what does it cost?
  notebook: 10_split_work
  dataset: simulated-distinct
  incidents: 30
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    one: {design: sharded, temperature: 0, workers: 1}
    two: {design: sharded, temperature: 0, workers: 2}
    four: {design: sharded, temperature: 0, workers: 4}
    two_slices: {design: sharded, temperature: 0, workers: 2, by: slices}
    four_slices: {design: sharded, temperature: 0, workers: 4, by: slices}
    one_unprotected: {design: sharded, temperature: 0, workers: 1, repeat_protection: false}
    two_unprotected: {design: sharded, temperature: 0, workers: 2, repeat_protection: false}
    four_unprotected: {design: sharded, temperature: 0, workers: 4, repeat_protection: false}
  contrasts:
    - {arm: two, against: one, margin: 0.15}
    - {arm: four, against: one, margin: 0.15}
    - {arm: four, against: four_slices, margin: 0.15}
  # Both labellers use the study's model. To compare two models, set one labeller's model: {model: "openai:NAME"}.
  labellers:
    first: {temperature: 0}
    second: {temperature: 0, wording: heavy}
