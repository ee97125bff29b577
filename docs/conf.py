"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`."""

project = "catglm"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_use_ivar = True
exclude_patterns = ["_build"]
