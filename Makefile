PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-long test-amd test-blackwell test-released lint check-install environment optional clean

demo: .venv/demo.stamp
	$(BIN)/python examples/demo.py

# Runs the tutorials as notebooks, and writes build/site/index.html. A broken link fails it.
docs: .venv/docs.stamp
	$(BIN)/sphinx-build --fail-on-warning --quiet $(ARGS) docs build/site

test: lint
	$(BIN)/pytest -n auto $(ARGS)

test-long: environment test-amd test-blackwell
	$(BIN)/pytest -n auto --long $(ARGS)

# The last release's tutorials and examples must run unchanged.
RELEASE := 29c9ccc
test-released: environment
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	git archive $(RELEASE) tutorials examples | tar -x -C "$$folder"; cd "$$folder"; \
	for program in tutorials/[0-9]*.py examples/*.py; do \
	    echo "$$program"; GLUONLITE_CACHE_DIR=cache $(CURDIR)/$(BIN)/python "$$program" >/dev/null; \
	done

# The vendor-neutral tests on other chips, making the binary of every kernel. The files left out name their own targets.
NEUTRAL := tests/frontend tests/language tests/lowering tests/kernels \
	$(addprefix --ignore=tests/,lowering/test_alignment.py lowering/test_rules.py)
test-amd: test-gfx942 test-gfx950
test-gfx%: environment
	$(BIN)/pytest -n auto --assemble --target gfx$* $(NEUTRAL) $(ARGS)
test-blackwell: environment
	$(BIN)/pytest -n auto --assemble --target sm_100a $(NEUTRAL) $(ARGS)

lint: environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Installs a wheel, then the last commit, into a clean environment with no extras, and runs the demo outside the checkout.
check-install: environment
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	git clone --quiet . "$$folder/clone"; \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$folder" "$$folder/clone"; \
	$(PYTHON) -m venv "$$folder/env"; cp examples/demo.py "$$folder"; cd "$$folder"; \
	for source in gluonlite-*.whl "git+file://$$folder/clone"; do \
	    env/bin/pip install --quiet "$$source"; \
	    env/bin/gluonlite info; \
	    GLUONLITE_CACHE_DIR=cache env/bin/python demo.py; \
	    grep --quiet wgmma build/*.ptx; \
	    test -f env/lib/*/site-packages/gluonlite/py.typed; \
	    env/bin/pip uninstall --quiet --yes gluonlite; rm -r build cache; \
	done

environment: .venv/dev.stamp

# torch for the framework tests, and Triton as the peer that some tests compare with.
optional: environment
	$(BIN)/pip install --quiet torch==2.13.0 triton==3.6.0

clean:
	rm -rf .venv build dist gluonlite.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[cuda]'
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/docs.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[docs]'
	touch $@
