"""Games, in which learners play one another, and what came of their play."""
