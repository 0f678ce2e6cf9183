# `make demo` and `make test` need only Python 3.11 or later. Choose one with PYTHON=python3.12,
# and some of the tests with TESTS=tests/models.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Each worker starts on its own half of the files, so that few programs are compiled by both.
# NumPyro orders arguments by their hashes, so with another seed JAX would not find its programs.
PYTEST = PYTHONHASHSEED=0 $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-all test-libraries lint docs bench gpu

demo: $(VENV)/.has-demo
	$(BIN)/ibpzoo demo

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(TESTS)

test-slow: $(VENV)/.has-test $(VENV)/.has-examples
	$(PYTEST) -m slow $(TESTS)

# The tests that depend most on the versions of JAX, NumPyro and ArviZ.
test-libraries: $(VENV)/.has-test
	$(PYTEST) -m "not slow or libraries" tests/interop tests/models/test_numpyro.py \
		tests/inference/test_cache.py tests/analysis/test_mixing.py

test-all: $(VENV)/.has-test $(VENV)/.has-examples
	$(PYTEST) $(TESTS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy ibpzoo
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs build/site

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.machine

# It installs nothing, so that it needs no network: PYTHON must have JAX, NumPyro and pytest.
gpu:
	$(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ibpzoo needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
