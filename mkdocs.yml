site_name: consensio
theme:
  name: material
  features: [content.code.copy, navigation.sections]
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - Raw tables: tables.md
      - Later dates and new subjects: new-rows.md
      - Ensembles: ensembles.md
      - Losses and constraints: losses.md
      - Intervals and quantiles: intervals.md
      - Decisions, checks and reports: decisions.md
      - Explanations and plots: explanations.md
      - Saving and serving: saving.md
      - The command line: command-line.md
      - "Other runtimes: ONNX": onnx.md
      - Scaling out: dask.md
      - Moving from other packages: migration.md
  - Methods:
      - The default model: default-model.md
      - KFC: kfc.md
      - KFCBoost: kfc-boost.md
      - KFCKernel: kfc-kernel.md
      - Bregman k-means and mixtures: kmeans.md
      - Combiners: combiners.md
      - COBRA: cobra.md
      - CF-Ensemble: cf-ensemble.md
      - Distillation: distillation.md
  - Measurements:
      - Accuracy: accuracy.md
      - Speed: speed.md
      - Method results: method-results.md
      - Limits: limits.md
  - Reference:
      - API: api.md
      - The model file: format.md
      - Changelog: changelog.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false, warnings: false }
            force_inspection: true
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-mml-chtml.min.js
