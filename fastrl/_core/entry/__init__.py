"""The compiled functions that Python, C and users' `@njit` code call."""
