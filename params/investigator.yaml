# Runs offline: the scenarios are model-written and simulated, and the stand-in is not a language model.
study:
  name: investigator
  question: Do a planner, specialists and a critic write a better incident report than one agent?
  notebook: 09_investigator
  dataset: scenarios
  model: standin
  limits: {usd: 0.33, calls: 24, seconds: 300}
  arms:
    digest: {design: digest}
    single: {design: single, temperature: 0, report: true}
    matched: {design: investigator, temperature: 0}
    small_critic:
      design: investigator
      temperature: 0
      models:
        # The same stand-in under another name. --model does not override it. To use a real model, replace it with,
        # for example, "openai:NAME" or the settings of a local model in docs/models.md.
        critic: {provider: standin, name: small}
  judge: {temperature: 0}
  contrasts:
    - {arm: matched, against: single}
    - {arm: small_critic, against: matched}
