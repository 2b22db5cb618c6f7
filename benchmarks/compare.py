"""Time fastrl and its rivals side by side: python -m benchmarks.compare [NAME ...]"""

import argparse
import importlib
import pkgutil
import statistics

from . import comparisons


def run(name):
    module = importlib.import_module(f"{comparisons.__name__}.{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}")
    print(f"{'':58}{'fastrl, s':>11}{'rival, s':>11}{'ratio':>9}")
    ratios = []
    for label, ours, theirs in module.compare():
        ratios.append(theirs / ours)
        print(f"{label:58}{ours:11.3g}{theirs:11.3g}{ratios[-1]:9.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def main():
    names = [module.name for module in pkgutil.iter_modules(comparisons.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)}")
    chosen = parser.parse_args().names
    if unknown := set(chosen) - set(names):
        parser.error(f"no comparison is named {unknown.pop()}")
    for name in chosen or names:
        try:
            run(name)
        except ImportError as error:
            print(f"{name} is skipped: {error}")


if __name__ == "__main__":
    main()
