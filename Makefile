PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint docs

demo: $(READY)
	$(BIN)/python examples/draw_town.py demo/town.tif demo/map.gpkg
	$(BIN)/roadextract predict demo/town.tif -o demo/roads.gpkg --preview --overwrite
	$(BIN)/roadextract compare demo/roads.gpkg demo/map.gpkg -o demo/diff.gpkg --overwrite
	$(BIN)/roadextract update demo/map.gpkg demo/diff.gpkg --accept "kind IN ('link', 'branch')" -o demo/updated.gpkg --overwrite

# --dist loadfile builds each file's fixtures once. OMP_NUM_THREADS=1 avoids oversubscribing the cores.
# Bytecode caching saves each test subprocess from recompiling the package.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/mkdocs build --strict

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@
