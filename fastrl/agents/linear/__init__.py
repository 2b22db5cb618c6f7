"""Features, given policies, and the agents that predict."""
