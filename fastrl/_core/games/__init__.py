"""The loop in which learners play one another."""
