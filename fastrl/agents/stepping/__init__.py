"""The boundary that is crossed at every step: from Python, from Numba and from C."""
