site_name: jaxreg
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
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
            # The contract that estimators and schemes implement is for contributors.
            filters: ["!^_", "!^(checked|checked_grid|checked_sizes|solve|search|tasks|folds|filtered|flags|grid_for|penalty|default_grid|unstandardised|largest_setting|reads_blocks|needs_rows|decorrelate)$"]
nav:
  - index.md
  - estimators.md
  - fitting.md
  - tuning.md
  - risk.md
  - weight-decay.md
  - simulation.md
  - inference.md
  - design.md
  - data.md
  - files.md
  - plots.md
  - command-line.md
  - scikit-learn.md
  - switching.md
  - devices.md
  - mathematics.md
  - experiments.md
  - benchmarks.md
  - api.md
  - architecture.md
