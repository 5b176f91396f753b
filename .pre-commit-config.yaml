# The hooks run the tools of the active environment (pip install -e ".[dev]"), as `make lint` does.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: lint-imports
        name: import-linter
        entry: lint-imports
        language: system
        files: ^(roadextract/|pyproject\.toml$)
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(roadextract/|pyproject\.toml$)
        pass_filenames: false
