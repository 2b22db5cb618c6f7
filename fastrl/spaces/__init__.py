"""From observations to rows of a table, or to a network's inputs."""
