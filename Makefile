# make demo                            set up, then run the whole job on generated videos
# make demo VIDEOS=dir                 a reel and a report of your own footage; add PROMPT="text" to say of what
# make test                            set up with every extra, then run the tests
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

# These reach the shell as variables, never as part of a command, so quotes and $ in them stay text.
override VIDEOS := $(value VIDEOS)
override PROMPT := $(value PROMPT)
export VIDEOS PROMPT

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/avfeat demo $${VIDEOS:+--videos "$$VIDEOS"} $${PROMPT:+--prompt "$$PROMPT"}

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# OpenTimelineIO is compiled here, and without the flag its build may pick another Python from the PATH.
.venv/installed-dev: setup.cfg | $(BIN)/python
	CMAKE_ARGS=-DPYBIND11_FINDPYTHON=ON $(BIN)/python -m pip install --quiet --editable '.[cloud,decord,otio,ray,dev]'
	touch $@ .venv/installed

# The CUDA tests and the GPU benchmarks, with whatever Python has the libraries. Needs no network.
.PHONY: gpu
gpu: PYTHON = python3
gpu:
	$(PYTHON) -m pytest -m cuda
	$(PYTHON) -m benchmarks.adaptation --device cuda
	$(PYTHON) -m benchmarks.extraction build/benchmark --device cuda
