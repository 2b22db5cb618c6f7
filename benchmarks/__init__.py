"""Speed is that of long runs, on specialised code, except where a benchmark says otherwise."""

import os

os.environ.setdefault("FASTRL_SPECIALISE", "always")
