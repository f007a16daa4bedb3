PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN_VENV ?= .venv-run
PACKAGE_SOURCES := pyproject.toml src core tui skills

.PHONY: run install-runtime test test-slow check test-live campaigns benchmarks screenshots

# Starts the app in the directory DIR: make run DIR=~/my-project ARGS=--continue
run: install-runtime
	@cd "$(patsubst ~/%,$(HOME)/%,$(or $(DIR),.))" && "$(abspath $(RUN_VENV))/bin/harness-tui" $(ARGS)

# Installs a copy of the package, without the development tools, unless RUN_VENV already has this source.
# A checksum detects deleted and renamed files, which timestamps would miss. Progress goes to stderr, so
# that stdout holds only the app's output.
install-runtime:
	@set -e; exec >&2 </dev/null; \
	checksum=$$(find $(PACKAGE_SOURCES) -name __pycache__ -prune -o -type f -exec cksum {} + | LC_ALL=C sort | cksum); \
	if [ "$$checksum" != "$$(cat "$(RUN_VENV)/source-checksum" 2>/dev/null)" ]; then \
		echo "Installing harness-tui into $(RUN_VENV)"; \
		rm -f "$(RUN_VENV)/source-checksum"; \
		test -x "$(RUN_VENV)/bin/pip" || $(PYTHON) -m venv "$(RUN_VENV)"; \
		"$(RUN_VENV)/bin/python" -m pip install .; \
		echo "$$checksum" >"$(RUN_VENV)/source-checksum"; \
	fi

test: $(VENV)/installed
	$(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

test-slow: $(VENV)/installed
	$(BIN)/pytest -q -n auto --dist worksteal -m "slow and not campaign and not live" $(ARGS)

check: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-live: $(VENV)/installed
	$(BIN)/pytest -q -m live --timeout 3600 $(ARGS)

campaigns: $(VENV)/installed
	$(BIN)/pytest -q -m campaign --timeout 7200 $(ARGS)

benchmarks screenshots: $(VENV)/installed
	$(BIN)/python -m $@

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
