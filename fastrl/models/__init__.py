"""Finite Markov decision processes, and the planners that solve them."""
