"""Speed is that of long runs, on specialised code, except where a benchmark says otherwise."""

import os

if not os.environ.get("FASTRL_SMALL_BENCHMARKS"):  # a smoke run need not wait for the compiler
    os.environ.setdefault("FASTRL_SPECIALISE", "always")
