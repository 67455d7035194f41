# The hooks run the tools of the active environment, so they have CI's versions.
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
        name: lint-imports
        entry: lint-imports
        language: system
        files: ^TumorSegExtension/.*\.py$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^TumorSegExtension/.*\.pyi?$
        pass_filenames: false
