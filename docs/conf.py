"""Sphinx's settings for the site. ``make docs`` builds it, and it needs no network to be read."""

import sys
from pathlib import Path

import nbformat
from docutils import nodes
from latex2mathml.converter import convert

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS.parent))

import ibpzoo  # noqa: E402
from docs.tools.notebooks import notebook_of  # noqa: E402

project = html_title = "ibpzoo"
release = ibpzoo.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["gallery/notebooks"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes = False  # or a flag's two hyphens would become a dash
highlight_language = (
    "none"  # a docstring's literal blocks are maths, and its examples are still coloured
)

autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False


def write_maths(translator, node):
    """Typeset a formula as MathML, which browsers draw with no script."""
    is_block = isinstance(node, nodes.math_block)
    latex = node.astext().replace(r"\sim", r"\;\sim\;")  # the converter leaves it no space
    markup = convert(latex, display="block" if is_block else "inline")
    translator.body.append(f'<div class="formula">{markup}</div>' if is_block else markup)
    raise nodes.SkipNode


def offer_notebook(app, name, source):
    """Write a gallery page's notebook, and link to it below the page's title."""
    folder, _, example = name.partition("/")
    if folder == "gallery" and example != "index":
        path = DOCS / "gallery" / "notebooks" / f"{example}.ipynb"
        path.parent.mkdir(exist_ok=True)
        nbformat.write(notebook_of(DOCS / f"{name}.md"), path)
        link = f"{{download}}`Download this example as a notebook <notebooks/{path.name}>`"
        source[0] = source[0].replace("\n", f"\n\n{link}\n", 1)


def include_changelog(app, name, source):
    """Show the changelog, which lies beside the README, as a page of the site."""
    if name == "changelog":
        text = (DOCS.parent / "CHANGELOG.md").read_text(encoding="utf-8")
        source[0] = text.replace("](docs/", "](")


def setup(app):
    app.add_html_math_renderer("mathml", (write_maths, None), (write_maths, None))
    app.connect("source-read", offer_notebook)
    app.connect("source-read", include_changelog)
