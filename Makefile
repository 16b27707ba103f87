PYTHON ?= python3
BIN := .venv/bin

# Google's auth library probes the cloud metadata address unless it is told not to.
export NO_GCE_CHECK := true
export GCE_METADATA_HOST := 127.0.0.1:1
export GCE_METADATA_IP := 127.0.0.1:1

# Tests start negsync dozens of times, and with no bytecode each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

# The other scenarios move many pods or play many minutes, and take three minutes together.
FAST_SCENARIOS := annotation call_counts drift endpoints garbage_collector gates handover life_cycle \
	ownership rename safety_rules
FAST_TESTS := tests/plan tests/annotations tests/cloudcache tests/runtime \
	$(FAST_SCENARIOS:%=tests/scenarios/test_%.py)

.PHONY: install demo test test-fast test-live soak bench lint format schema lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/negsync demo

test: install
	$(BIN)/pytest --numprocesses 6 --dist loadgroup --no-loadscope-reorder $(ARGS)

# Needs no API server and no downloaded program.
test-fast: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(FAST_TESTS) $(ARGS)

# Writes to a real project, so only one that is named on the command line counts. See tests/live/__main__.py.
test-live: install
	$(if $(filter command line,$(origin PROJECT)),,$(error name a project: make test-live PROJECT=ID))
	$(BIN)/python -m tests.live --project '$(PROJECT)' $(ARGS)

soak: install
	$(BIN)/python -m tests.simulation --histories 10000 --jobs 2
	$(BIN)/python -m tests.soak.processes

# Nothing else should be running.
bench: install
	$(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# Run this after adding or removing a setting, so that the chart takes the same names.
schema: install
	$(BIN)/python -m tests.support.chart_schema

# Needs uv. The lock names versions only, so it works with any package index.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
