"""Draw the README's chart from the table in docs/benchmarks.md: python -m benchmarks.chart"""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
BARS = {
    "recording": "Your own env, compiled, against stepped",
    "one_agent": "One agent, against a Numba loop",
    "population": "A population, against Numba or JAX",
    "family": "The other algorithms, against Numba loops",
    "batch": "Batch functions, against NumPy",
    "critic": "The neural critic, against JAX",
}


def main():
    from matplotlib import pyplot

    page = (DOCS / "benchmarks.md").read_text()
    ratios = [
        float(re.search(rf"^\| `{name}` .*?\| ([\d.]+)×", page, re.MULTILINE)[1]) for name in BARS
    ]
    pyplot.rcParams |= {"svg.hashsalt": "fastrl", "svg.fonttype": "none"}
    figure, ax = pyplot.subplots(figsize=(7.5, 2.7), layout="constrained")
    ax.bar_label(ax.barh(list(BARS.values()), ratios), fmt="{:g}×", padding=3)
    ax.set(xlabel="Times as fast", xscale="log", xlim=(1, 1.6 * max(ratios)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
