"""The toolkit on top of Numba, and the only code that uses llvmlite or `numba.core`."""
