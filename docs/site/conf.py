"""Sphinx's settings for `make docs`. The source is the whole repository, so that its links work in both places."""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import spinloom

project = "spinloom"
release = spinloom.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "benchmarks", "site"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # The docstrings say what each argument takes, in fewer words than its type.
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_attr_annotations = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"spinloom {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_copy_source = False
html_show_copyright = False


def add_contents(app, name, source):
    """Make a part of the sidebar from each column of the README's table of pages. A page outside it fails the build."""
    if name != root_doc:
        return
    manual = source[0].partition("## Manual")[2]
    headings, _, *rows = (line.strip("|").split("|") for line in manual.splitlines() if line.startswith("|"))
    parts = {
        heading.strip(): re.findall(r"\[(.+?)\]\((.+?)\.md\)", " ".join(column))
        for heading, column in zip(headings, zip(*rows, strict=True), strict=True)
    }
    parts["Reference"] = [("spinloom.nqs", "docs/site/nqs"), ("spinloom.xy", "docs/site/xy")]
    for heading, pages in parts.items():
        entries = "\n".join(f"{title} <{page}>" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {heading}\n\n{entries}\n```\n"


def keep_bars(app, what, name, member, options, lines):
    """|Ψ| in a docstring is an absolute value, and not reStructuredText's substitution."""
    lines[:] = [line.replace("|", "\N{DIVIDES}") for line in lines]


def write_formula(translator, node):
    """Browsers draw MathML themselves, so the site needs no script from elsewhere."""
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", keep_bars)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
