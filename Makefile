PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint environment clean

demo: .venv/demo.stamp
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n auto $(ARGS)

lint: environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

environment: .venv/dev.stamp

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
