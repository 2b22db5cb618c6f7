"""Sphinx's settings. The source folder is the repository, so links work as in a checkout."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

import fastrl

project = "fastrl"
release = fastrl.__version__
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md", "docs/api/*.rst"]
exclude_patterns = [".*", "build"]
templates_path = [str(Path(__file__).with_name("_templates"))]
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinxarg.ext",
]

myst_heading_anchors = 4  # so that links to headings are checked
default_role = "py:obj"  # a `name` in a docstring links to that name, if it is public
autosummary_ignore_module_all = False
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings give types and shapes in words
napoleon_use_ivar = True
napoleon_attr_annotations = False

html_theme = "furo"
html_title = f"fastrl {release}"
html_show_copyright = False
html_copy_source = False


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the README's table of pages the table of contents. A page that it lacks is an error."""
    if name == root_doc:
        pages = re.findall(r"^\| \[(.+?)\]\((\S+)\.md\)", source[0], re.MULTILINE)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{entries}```\n"


def add_index(app: Sphinx, error: Exception | None) -> None:
    """Give the front page the name that web servers look for."""
    if error is None and app.builder.name == "html":
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def skip_tuple_fields(app: Sphinx, what: str, name: str, member: object, *_: object) -> bool | None:
    """Leave out "Alias for field number 0": a named tuple's own docstring describes its fields."""
    return str(member.__doc__).startswith("Alias for field number") or None


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("build-finished", add_index)
