PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
NODE_READY := tests/js/node_modules/.ready

.PHONY: lab test lint bench notebooks

# TRACE reaches the shell as a variable, so that spaces, brackets and patterns stay as typed.
unexport TRACE
lab: export TRACE_AS_TYPED := $(value TRACE)
lab: $(READY)
	$(BIN)/hetero-lab $${TRACE_AS_TYPED:+"$$TRACE_AS_TYPED"} $(ARGS)

test: $(READY)
	$(BIN)/pytest --nbval --nbval-current-env

lint: $(READY) $(NODE_READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	tests/js/node_modules/.bin/biome ci --error-on-warnings

bench: $(READY)
	$(BIN)/python -m benchmarks $(ONLY)

notebooks: $(READY)
	$(BIN)/python -m tests.refresh

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(NODE_READY): tests/js/package.json
	npm install --prefix tests/js --no-audit --no-fund
	touch $@
