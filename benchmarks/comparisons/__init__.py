"""Each module has a `compare` that yields (label, our seconds, the seconds of a rival)."""
