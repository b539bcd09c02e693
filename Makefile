PYTHON ?= python3
PYTHONS ?= 3.11 3.12 3.13 3.14 3.14t 3.15
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo check test test-long test-interrupts lint broker bench chaos

demo: .venv/.runtime
	$(BIN)/partition-discovery demo $(ARGS)

check: lint
	TEST_KAFKA_BACKEND=none $(BIN)/pytest -q -rfE -n 6 -m 'not (slow or long)' $(ARGS)

test: lint .venv/.ray
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-long: .venv/.dev .venv/.ray
	$(BIN)/pytest -m long $(ARGS)

test-interrupts: | $(BIN)/uv
	@set -e; for python in $(PYTHONS); do for way in for poll close; do \
		$(BIN)/uv run --quiet --no-project --isolated --python $$python --with tenacity \
			--with platformdirs python -m tests.worker.interrupted $$way 1000; \
	done; done

lint: .venv/.dev .venv/.ray
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

broker: .venv/.dev
	$(BIN)/python -m tests.brokers

bench: .venv/.dev .venv/.bench .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

# Each stamp file records one finished install.
.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.ray: .venv/.runtime
	$(INSTALL) --editable '.[ray]'
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.runtime
	$(INSTALL) --group $*
	@touch $@

.venv/.peers: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/peers
	$(BIN)/uv pip install --quiet --python .venv/peers/bin/python --group peers
	@touch $@
