"""What is to be learned: models, planners, spaces, and compiled forms of Gymnasium envs."""
