# Each target installs what it needs. Only make and the Python of .python-version are required.
PYTHON ?= python$(shell cat .python-version)
BAZEL ?= bazel
BIN := .venv/bin
LOCK_FILE := requirements.lock
# tests/speed.py defines the groups and their order.
PARALLEL_PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder
# Without its bytecode, TensorFlow takes five times as long to import.
unexport PYTHONDONTWRITEBYTECODE
# uv's default of 30 seconds is too short for the 500 MB wheels on a slow mirror.
export UV_HTTP_TIMEOUT ?= 300

.PHONY: install demo test test-unit test-integration test-slow
.PHONY: lint format docs lock peers benchmark bazel-test

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: lint test-unit

test-unit: .venv/.installed-dev
	$(PARALLEL_PYTEST)

test-integration: .venv/.installed-dev
	$(PARALLEL_PYTEST) -m integration

# Real checkpoints need the optimizations of XLA that tests/speed.py turns off.
test-slow: .venv/.installed-dev peers
	XLA_FLAGS= $(BIN)/pytest -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: .venv/.installed-dev
	$(BIN)/python tools/write_api_reference.py

# Pins the newest versions that pyproject.toml allows. `make lock UPGRADE=` keeps the existing pins.
UPGRADE ?= --upgrade
lock: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --python=$(BIN)/python --extra=dev $(UPGRADE) --quiet \
		--no-annotate --custom-compile-command='make lock' --output-file=$(LOCK_FILE)

peers: .venv-peers/.installed

# DATA is a directory of the public data sets in docs/data.md.
benchmark: RUN = $(BIN)/python benchmarks/$(1).py --data_dir=$(DATA)
benchmark: .venv/.installed-dev peers
	$(call RUN,inference) --model=sentence-transformers/all-MiniLM-L6-v2
	$(call RUN,inference) --model=google-bert/bert-base-uncased --texts=128 --rounds=3
	$(call RUN,chart)
	$(call RUN,training)
	$(call RUN,load)
	$(call RUN,end_to_end)
	$(call RUN,retrieval)

# Bazel uses the first python3 on PATH, and its packages.
bazel-test: .venv/.installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BAZEL) test //...

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint=$(LOCK_FILE) uv

INSTALL_LOCKED := $(BIN)/uv pip install --python=$(BIN)/python --constraints=$(LOCK_FILE)

.venv/.installed: pyproject.toml $(LOCK_FILE) | $(BIN)/uv
	$(INSTALL_LOCKED) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml $(LOCK_FILE) | $(BIN)/uv
	$(INSTALL_LOCKED) --editable '.[dev]'
	touch $@ .venv/.installed

.venv-peers/.installed: benchmarks/requirements-peers.txt | $(BIN)/uv
	$(BIN)/uv venv --allow-existing --python=$(BIN)/python .venv-peers
	$(BIN)/uv pip install --python=.venv-peers/bin/python --requirements=$<
	.venv-peers/bin/opt_in_out --opt_out  # OpenVINO and NNCF send telemetry by default.
	touch $@
