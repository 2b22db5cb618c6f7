"""The ways to run `learn` and `evaluate`: fused on threads, on a GPU, or on a Python env."""
