# Every target sets up what it needs in .venv. Pass options with ARGS="...".
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

export LANGGRAPH_CLI_NO_ANALYTICS := 1
export LANGGRAPH_NO_VERSION_CHECK := true

.PHONY: demo chat studio test test-install test-live chaos chaos-workers bench lint

demo: .venv/.core
	@$(BIN)/planloom demo $(ARGS)

chat: .venv/.web
	@$(BIN)/python -m examples.support_chat

studio: .venv/.dev
	$(BIN)/langgraph dev $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-install: .venv/.dev
	$(BIN)/pytest -m install $(ARGS)

test-live: .venv/.dev
	$(BIN)/pytest -m live -s --timeout 2400 $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

chaos-workers: .venv/.dev
	$(BIN)/python -m tests.operate.fleet $(ARGS)

# The peers get an environment of their own, since they hold some of our dependencies back.
bench: .venv/.dev .venv/bench/.ready
	.venv/bench/bin/python -m benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Planloom needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "Setting up .venv, which takes a minute the first time."
	@$(PYTHON) -m venv .venv
	@$(INSTALL) --editable '.[anthropic,openai]'
	@touch $@

.venv/.web: .venv/.core
	@$(INSTALL) --editable '.[web]'
	@touch $@

.venv/.dev: .venv/.core
	@$(INSTALL) 'pip>=25.1'
	@$(INSTALL) --editable '.[all]' --group dev
	@touch $@

.venv/bench/.ready: pyproject.toml
	@$(PYTHON) -m venv .venv/bench
	@$(BIN)/uv pip install --quiet --python .venv/bench --editable ".[web]" --group bench
	@touch $@
