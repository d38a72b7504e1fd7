PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test bench lint format docs constraints clean

demo: $(VENV)/base
	$(BIN)/fedgauge demo --keep $(ARGS)

# TORCH=1 also installs PyTorch, which is large, for the tests of PyTorch models.
# FRAMEWORKS=1 also makes, or brings up to date, the environments of the tests of Flower and NVIDIA FLARE.
test: $(VENV)/dev
	$(if $(TORCH),$(PIP) --no-compile torch)
	scripts/get-servers
	$(if $(FRAMEWORKS),scripts/get-frameworks)
	$(BIN)/pytest $(ARGS)

# ARGS names some of the benchmarks, such as ARGS=collector.
bench: $(VENV)/dev
	scripts/get-servers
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
	$(PIP) --editable '.[cluster,dev,grafana,probes]'
	@touch $@ $(VENV)/base
