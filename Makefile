# Each target sets up .venv by itself, with only the extras that it needs.
# To pass options on: make bench ARGS="--only minilm", make test ARGS="-k einsum".

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/python examples/transformer_block.py

test: .venv/installed-test
	$(BIN)/python -m pytest -n auto $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OpenVINO depends on a package that reports usage over the network, and runs without it.
bench: .venv/installed-bench
	@$(PIP) --quiet uninstall --yes openvino-telemetry
	@$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable ".[$*]"
	@touch $@
