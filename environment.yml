# From the repository's root: conda env create -f environment.yml
name: hetero-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  # pyproject.toml is the one list: JupyterLab, ipywidgets, anywidget, polars, pandas, orjson, nbval.
  - pip:
      - --editable .[dev]
