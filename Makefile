PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: lab test lint bench notebooks

lab: $(READY)
	$(BIN)/hetero-lab $(TRACE)

test: $(READY)
	$(BIN)/pytest --nbval --nbval-current-env

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ONLY)

notebooks: $(READY)
	$(BIN)/python -m tests.refresh

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
