"""Sphinx settings. `make docs` builds the site into docs/_build."""

import re

from mbrl import __version__

project, release = "mbrl", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
exclude_patterns = ["_build"]
myst_heading_anchors = 3
smartquotes = False  # options such as --out stand in running text
default_role = "code"  # docstrings put code in single backticks
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
python_maximum_signature_line_length = 100


def name_array_like(_app, _what, _name, _object, _options, signature, returns):
    """Python spells NumPy's alias out, over three lines."""
    return re.sub(r"[\w.~]*_Buffer \|.*?bytes \| str\]", "ArrayLike", signature or "") or signature, returns


def setup(app):
    app.connect("autodoc-process-signature", name_array_like)
