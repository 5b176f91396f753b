site_name: roadextract
site_description: Turn aerial and satellite imagery into a routable road network
use_directory_urls: false # The site then also works from a local directory.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

extra_css: [extra.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            separate_signature: true
            members_order: source
            docstring_section_style: list
            filters: ["!^_", "!^(check|bad|has)_", "!^(graph|tables|of|option|option_for)$"] # Internal members.

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Quickstart: index.md
  - Tasks:
      - Extract roads: prediction.md
      - Vectorise a mask: masks.md
      - Compare with a map: compare.md
      - Update a map: update.md
      - Train a model: training.md
      - Evaluate accuracy: evaluation.md
      - Use QGIS: qgis.md
      - Use Python: python.md
  - Inputs and outputs:
      - Imagery: imagery.md
      - Web services: services.md
      - Maps: maps.md
      - Outputs: outputs.md
  - Methods:
      - Models: model.md
      - Road graph: graph.md
      - Benchmarks: benchmarks.md
      - Papers: papers.md
  - Reference:
      - Commands: reference/commands.md
      - Python API: reference/api.md
      - Recipe keys: reference/recipes.md
      - Changelog: CHANGELOG.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
