"""The Cython boundary: single steps and batches from Python, and the capsule for C."""
