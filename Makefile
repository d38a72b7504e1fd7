PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SOURCE := core hardware_refs collectors stream_processor scoring dashboards infra cli
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The folders install as one package, through a tree of links. It is rebuilt when the list of files changes.
EDITABLE := --config-settings editable_mode=strict --editable
FILES := $(shell find $(SOURCE) -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
LINKED := $(VENV)/linked-$(FILES)

.PHONY: demo test bench lint format docs constraints clean

demo: $(VENV)/base $(LINKED)
	$(BIN)/fedgauge demo --keep $(ARGS)

# TORCH=1 also installs PyTorch, which is large, for the tests of PyTorch models.
# FRAMEWORKS=1 also makes, or brings up to date, the environments of the tests of Flower and NVIDIA FLARE.
test: $(VENV)/dev $(LINKED)
	$(if $(TORCH),$(PIP) --no-compile torch)
	scripts/get-servers
	$(if $(FRAMEWORKS),scripts/get-frameworks)
	$(BIN)/pytest $(ARGS)

# ARGS names some of the benchmarks, such as ARGS=collector.
bench: $(VENV)/dev $(LINKED)
	scripts/get-servers
	$(BIN)/python benchmarks/run.py $(ARGS)

lint: $(VENV)/dev $(LINKED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/dev $(LINKED)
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
	$(PIP) $(EDITABLE) '.[probes]'
	@touch $@ $(LINKED)

$(VENV)/dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV), with the test tools. The first time takes a few minutes."
	$(PIP) $(EDITABLE) '.[cluster,dev,grafana,probes]'
	@touch $@ $(VENV)/base $(LINKED)

$(LINKED): | $(BIN)/python
	$(PIP) --no-deps $(EDITABLE) .
	@rm -f $(VENV)/linked-*
	@touch $@
