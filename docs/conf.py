"""Sphinx's settings. `tox -e docs` builds the manual."""

from importlib import metadata

project = "ccvnn"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
highlight_language = "python"

default_role = "py:obj"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False  # or every layer would repeat Layer's methods
autodoc_typehints = "none"  # the docstrings say more than Any does
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"ccvnn {release}"
html_show_copyright = False
