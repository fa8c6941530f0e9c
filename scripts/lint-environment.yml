# The linters, pinned so that they agree on every machine. `./run lint` creates this environment.
name: telemat-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1
  - clang=22.1 # For its built-in headers.
  - buf=1.66
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2.3
  - numpy=2.3 # For its types, as is the next.
  - ml_dtypes=0.5
