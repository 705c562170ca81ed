PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SLOW := llama_latest or llama_old or ollama or llama_cpp_python or vllm or clients or deploy
FAST := not (integration or sweep or llama or $(SLOW))
LOWEST := $(VENV)/lowest

.PHONY: help install clients demo test-fast test test-slow test-lowest test-all lint bench

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1: \2/p' Makefile

install: $(INSTALLED) ## Install chatshim and its test tools in a virtual environment

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: set PYTHON")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

clients: $(INSTALLED) ## Install the third-party clients, and Node if it is missing, ahead of their tests
	$(BIN)/python -m tests.clients.installation

demo: $(INSTALLED) ## Run a small real model behind chatshim, until Ctrl-C
	@exec $(BIN)/python -m tests.demo

test-fast: $(INSTALLED) ## Run the tests that need no server, browser or network, less the long random ones
	HF_HUB_OFFLINE=1 XDG_CACHE_HOME=/dev/null $(BIN)/python -m pytest -m '$(FAST)' $(ARGS)

test: $(INSTALLED) ## Run those, and the tests on fake servers, the browser and the current llama.cpp
	$(BIN)/python -m pytest -m 'not ($(SLOW))' $(ARGS)

test-slow: $(INSTALLED) ## Run the rest: the latest and the old llama.cpp, Ollama, llama-cpp-python, vLLM, third-party clients and deploy/
	$(BIN)/python -m tests.servers.llama_source
	$(BIN)/python -m pytest -m '$(SLOW)' $(ARGS)

test-lowest: $(INSTALLED) ## Run a broad sample of the tests on the lowest version of each dependency
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --extra redis \
		--output-file $(LOWEST)/versions.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt --editable '.[dev]'
	$(LOWEST)/bin/python -m pytest -m 'not (llama or $(SLOW))' -k 'not sigkill' $(ARGS) \
		tests/api tests/cli tests/runtime/test_start.py tests/runtime/test_workers.py \
		tests/config tests/store tests/grammar/test_schemas.py tests/templates/test_loading.py \
		tests/server/test_relay.py tests/server/test_monitoring.py

test-all: test test-slow test-lowest ## Run every test

lint: $(INSTALLED) ## Check style, types and import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) ## Measure the proxy's CPU and memory
	$(BIN)/python -m bench $(ARGS)
