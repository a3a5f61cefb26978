PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint lists

demo: .venv/installed
	$(BIN)/gradebot demo $(ARGS)

quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lists: .venv/installed-dev
	$(BIN)/python -m tests.support.evaluator_table

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@ .venv/installed
