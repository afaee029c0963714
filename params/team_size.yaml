# Runs offline: the stand-in is not a language model, and chooses at random.
study:
  name: team_size
  question: What do four agents cost against two, per run and per success?
  notebook: 11_team_size
  dataset: none
  incidents: 30  # The number of games per arm.
  model: standin
  limits: {usd: 0.50, calls: 150, seconds: 600}
  designs: [notebooks/contribution_game.py]
  arms:
    two: {design: contribution_game, size: 2}  # The published and proportional thresholds are both 3.
    four: {design: contribution_game, size: 4, threshold: published}
    four_proportional: {design: contribution_game, size: 4, threshold: proportional}
