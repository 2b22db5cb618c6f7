PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find fastrl -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: demo test test-bounds test-installs lint asv-quick compare

demo: .venv/.installed
	$(BIN)/fastrl train Taxi-v4

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal

# The tests that index the most, again, with every access of the kernels checked.
test-bounds: .venv/.dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 --dist worksteal -m bounds

# The wheel, the sdist and a git URL, each tested outside the checkout. Slow.
test-installs: .venv/.dev
	$(BIN)/python tests/installs.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

asv-quick: .venv/.dev
	test -f ~/.asv-machine.json || $(BIN)/asv machine --yes
	FASTRL_SMALL_BENCHMARKS=1 $(BIN)/asv run --python=same --quick --show-stderr

# fastrl beside its rivals; ONLY=one_agent picks some.
compare: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[rivals]'
	$(BIN)/python -m benchmarks.compare $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml setup.py $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/.installed $@
