PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Workers take whole files, in the order of tests/support/tiers.py, so that a file's tests share its fixtures.
PYTEST := $(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes, and without cached bytecode each would compile fedgauge again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all servers frameworks torch bench lint format docs constraints clean

# ARGS goes to `fedgauge demo`. With --cluster, it first gets what Kafka and InfluxDB need.
demo: $(VENV)/$(if $(filter --cluster,$(ARGS)),dev,base)
	$(if $(filter --cluster,$(ARGS)),scripts/get-servers --cluster)
	PATH="$$PATH:$$PWD/.tools/bin" $(BIN)/fedgauge demo --keep $(ARGS)

# The quick tier. ARGS goes to pytest. TORCH=1 or FRAMEWORKS=1 asks for the full tier, with only that download.
test: $(VENV)/dev
ifeq ($(filter-out 0,$(TORCH) $(FRAMEWORKS)),)
	$(PYTEST) -m 'not full' $(ARGS)
else
	$(MAKE) test-all TORCH=$(or $(TORCH),0) FRAMEWORKS=$(or $(FRAMEWORKS),0)
endif

# Both tiers. TORCH=0 and FRAMEWORKS=0 each leave out a large download, and the tests that need it are skipped.
test-all: servers $(if $(filter 0,$(FRAMEWORKS)),,frameworks) $(if $(filter 0,$(TORCH)),,torch)
	$(PYTEST) $(ARGS)

servers: $(VENV)/dev
	scripts/get-servers
	scripts/get-js

frameworks: $(VENV)/dev
	scripts/get-frameworks

torch: $(VENV)/dev
	$(PIP) --no-compile torch

# ARGS names some of the benchmarks, such as ARGS=collector.
bench: servers
	$(BIN)/python benchmarks/run.py $(ARGS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/dev
	$(BIN)/python scripts/generate_docs.py

# Pins what is installed now. To upgrade: empty constraints.txt, then `make clean constraints`.
constraints: $(VENV)/dev
	$(BIN)/python -m pip freeze --exclude fedgauge > constraints.txt

clean:
	rm -rf $(VENV) .tools build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedgauge needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a minute or two."
	$(PIP) --editable '.[probes]'
	@touch $@

$(VENV)/dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV), with the test tools. The first time takes a few minutes."
	$(PIP) --editable '.[accounting,cluster,dev,grafana,probes]'
	@touch $@ $(VENV)/base
