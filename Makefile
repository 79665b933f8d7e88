PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs tutorials bench

demo: .venv/.core
	$(BIN)/spinloom demo --out demo

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist worksteal

test-slow: .venv/.test
	$(BIN)/pytest -q -m slow

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . site
	cp site/README.html site/index.html

tutorials: .venv/.test
	$(BIN)/python docs/site/tutorials.py $(ONLY)

bench: .venv/.test
	$(BIN)/python benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@ .venv/.core

.venv/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	touch $@ .venv/.core
