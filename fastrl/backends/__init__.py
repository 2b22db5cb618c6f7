"""Running a call of `learn` or `evaluate`: on the CPU, in Python or on a GPU."""
