# Every target does its own set-up: a virtual environment in .venv and a release build.

PYTHON ?= python3
BIN := .venv/bin
# Each worker keeps to one thread, since the workers already fill the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs')

.PHONY: demo test test-slow lint docs bench accuracy clean toolchain

demo: .venv/.demo .venv/.built
	@$(BIN)/python examples/demo.py

test: .venv/.test .venv/.built
	cargo test --quiet --lib
	$(PYTEST) -m "not slow"

test-slow: .venv/.test .venv/.built
	$(PYTEST) -m slow

lint: .venv/.lint .venv/.built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest consensio._consensio_native --mypy-config-file pyproject.toml
	$(BIN)/lint-imports
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --quiet --all-targets --all-features -- -D warnings

docs: .venv/.docs .venv/.built
	$(BIN)/mkdocs build --strict

bench: .venv/.peers .venv/.built
	$(BIN)/python -m benches.speed $(ONLY)

accuracy: .venv/.peers .venv/.built
	$(BIN)/python -m benches.accuracy $(ONLY)

clean:
	rm -rf .venv target site dist python/consensio/*.so

toolchain:
	@command -v cargo >/dev/null || { \
	  echo "consensio needs a Rust toolchain, and cargo is not on the PATH. Install one from https://rustup.rs"; exit 1; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "consensio needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }

# pip reads dependency groups from 25.1 on.
.venv/.created: | toolchain
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@

.venv/.built: $(SOURCES) pyproject.toml .venv/.created | toolchain
	@echo "Building the Rust core. The first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(addprefix .venv/.,demo test lint docs peers): .venv/.%: pyproject.toml .venv/.created
	$(BIN)/python -m pip install --quiet --group $*
	@touch $@
