PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
RUNNABLE := .venv/.runnable

.PHONY: install run test quick lint dashboard bench

install: $(INSTALLED)

# torch comes first and alone, so that pip's own settings choose its build.
$(RUNNABLE): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(shell grep '^torch==' requirements.txt)
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[dev]'
	touch $@

run: $(RUNNABLE)
	$(BIN)/python run.py --config finetune.yaml

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The tests that need no ZenML, server or browser, except the longest.
quick: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

dashboard: $(RUNNABLE)
	$(BIN)/zenml login --local

bench: install
	$(BIN)/python -m benchmarks.speed --chart docs/speed.png
	$(BIN)/python -m benchmarks.hybrids
	$(BIN)/python -m benchmarks.cached_run
	$(BIN)/python -m benchmarks.preparation
	$(BIN)/python -m benchmarks.labels
	$(BIN)/python -m benchmarks.long_inputs
	$(BIN)/python -m benchmarks.plans
