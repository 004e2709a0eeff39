PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PEER := .venv-torch

.PHONY: run test lint setup bench

run: $(READY)
	$(BIN)/python main.py --config=configs/centernet.py

test: $(READY)
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

bench: $(READY) $(PEER)/.ready
	$(BIN)/python -m benchmarks.step_speed --peer=$(PEER)/bin/python

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# PyTorch is only a peer to measure against, so it stays out of the project's environment.
$(PEER)/.ready:
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/python -m pip install --quiet torch==2.13.0 numpy safetensors
	touch $@
