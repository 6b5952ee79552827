PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/installed
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: test check lint unit integration equivalence e2e bench demo generate lock

# Five workers suit two cores, because three of them mostly wait for Kubernetes. See tests/support/scheduling.py.
SIDE_BY_SIDE := --numprocesses 5 --dist loadfile --no-loadscope-reorder

# Without cached bytecode, each worker and each command would compile the code again.
unexport PYTHONDONTWRITEBYTECODE

test: check
	$(BIN)/pytest -q $(SIDE_BY_SIDE) tests/e2e tests/integration tests/equivalence

# Needs no root.
check: $(ENV)
	@$(MAKE) --no-print-directory --jobs 2 --output-sync lint unit

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(ENV)
	$(BIN)/pytest -q --numprocesses 2 tests/unit

integration equivalence e2e: $(ENV)
	$(BIN)/pytest -q $(SIDE_BY_SIDE) tests/$@

bench: $(ENV)
	$(BIN)/python -m tests.benchmarks $(ONLY)

demo: $(ENV)
	$(BIN)/python -m sandbox demo $(if $(CONTEXT),--context '$(CONTEXT)')

generate: $(ENV)
	$(BIN)/python -m sandbox.reference

lock: $(ENV)
	$(LOCK) pyproject.toml --no-emit-package py-rattler -o requirements/runtime.lock # the image has what that would fetch
	$(LOCK) pyproject.toml requirements/dev.in -o requirements/dev.lock

$(ENV): pyproject.toml requirements/dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --no-deps --no-compile -r requirements/dev.lock
	@$(BIN)/python -m compileall -qq -j 0 .venv/lib || true # on every core, unlike pip; some files are not meant to compile
	@$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@
