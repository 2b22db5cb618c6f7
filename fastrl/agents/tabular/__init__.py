"""The agents that keep a value for each state and action."""
