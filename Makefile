PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=worksteal
TORCH := .venv-torch
PADDLE := .venv-paddle

.PHONY: run test test-slow lint setup bench

run: $(READY)
	$(BIN)/python main.py --config=configs/centernet.py

test: $(READY)
	$(PYTEST) -m 'not slow'

test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

bench: $(READY) $(TORCH)/.ready $(PADDLE)/.ready
	$(BIN)/python -m benchmarks.speed --torch=$(TORCH)/bin/python --paddle=$(PADDLE)/bin/python $(ARGS)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# These are only peers to measure against, so they stay out of the project's environment.
$(TORCH)/.ready:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python -m pip install --quiet torch==2.13.0 numpy safetensors pillow scipy transformers
	touch $@

$(PADDLE)/.ready:
	$(PYTHON) -m venv $(PADDLE)
	$(PADDLE)/bin/python -m pip install --quiet paddlepaddle==2.6.2 paddleseg==2.8.0 numpy==1.26.4 setuptools
	touch $@
