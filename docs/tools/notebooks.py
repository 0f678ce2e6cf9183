"""An example of the gallery as a Jupyter notebook."""

import re
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from docs.tools.pages import PICTURE, blocks_of

LOCAL_LINK = re.compile(r"\[([^\]]*)\]\((?!https?:)[^)]*\)")


def notebook_of(page: Path) -> nbformat.NotebookNode:
    """The page's prose and code as cells. A picture is shown from the file that its code draws."""
    cells = []
    for language, text in blocks_of(page):
        if language == "python":
            cells.append(new_code_cell(text.strip()))
        elif language == "sh":
            cells.append(new_code_cell("\n".join(f"!{line}" for line in text.splitlines())))
        elif not language:
            cells += _prose_cells(text)
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def _prose_cells(text: str) -> list[nbformat.NotebookNode]:
    """Cells for some prose, with a cell of code for each picture, and no link into the manual."""
    cells = []
    for place, piece in enumerate(PICTURE.split(text)):
        if place % 2:
            cells.append(new_code_cell(f"from IPython.display import Image\n\nImage({piece!r})"))
        elif piece.strip():
            cells.append(new_markdown_cell(LOCAL_LINK.sub(r"\1", piece).strip()))
    return cells
