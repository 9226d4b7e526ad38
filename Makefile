# Every target first creates .venv and installs what it needs there.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test oldest-triton lint check

demo: .venv/installed
	$(BIN)/splatworks demo --overwrite $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

# The GPU kernels must also compile with the oldest Triton that users may have.
oldest-triton: .venv/installed-dev
	test -d .venv/triton-3.6 || $(BIN)/pip install --no-deps --target .venv/triton-3.6 triton==3.6.0
	PYTHONPATH=.venv/triton-3.6 $(BIN)/pytest tests/kernels/test_gpu_compiles.py -k sm_90

lint: .venv/installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: test lint

$(BIN)/pip:
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is needed. Install it, or give its path: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv .venv

# A torch that is there already stays.
.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --editable '.[dev]'
	touch $@
