PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
INSTALLED := .venv/.installed
RUNNABLE := .venv/.runnable

.PHONY: install run test test-gpu quick lint dashboard bench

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

# This installs nothing, so that it works without a network, and on a machine that has no .venv.
# There, a file that lacks a library is an error, and the other files still run.
test-gpu:
	HF_HUB_OFFLINE=1 $(or $(wildcard $(BIN)/python),$(PYTHON)) -m pytest tests/gpu \
		--device $(DEVICE) --continue-on-collection-errors -ra --durations 10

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
	$(BIN)/python -m benchmarks.busy
	$(BIN)/python -m benchmarks.labels
	$(BIN)/python -m benchmarks.long_inputs
	$(BIN)/python -m benchmarks.plans
