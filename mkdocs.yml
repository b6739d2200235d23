site_name: fastdenoise
nav:
  - index.md
  - stacks.md
  - choosing.md
  - judging.md
  - command-line.md
  - formats.md
  - files.md
  - models.md
  - noise.md
  - cluster.md
  - gpu.md
  - kernels.md
  - api.md
  - methods.md
  - benchmarks.md
  - architecture.md
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_source: false
