"""The tabular algorithms."""
