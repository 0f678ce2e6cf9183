"""A page of the manual as prose and blocks of code, and running that code.

    python -m docs.tools.pages docs/gallery/counts.md ...

That runs each page in a scratch folder. It rewrites every ``text`` block that follows a block of
code with what the code printed, and replaces each picture that the code drew.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

FENCE = re.compile(r"^```(\w+)\n(.*?)^```\n", re.M | re.S)
PICTURE = re.compile(r"!\[[^\]]*\]\(([^)]+)\)")


class Block(NamedTuple):
    """A piece of a page. ``language`` is that of a fenced block, or "" for prose."""

    language: str
    text: str


def blocks_of(page: Path) -> list[Block]:
    """The page's prose and fenced blocks, in order."""
    pieces = FENCE.split(page.read_text(encoding="utf-8"))
    blocks = [Block("", pieces[0])]
    for language, code, prose in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        blocks += [Block(language, code), Block("", prose)]
    return blocks


def run(page: Path, shell: bool = True) -> tuple[dict[str, Any], list[Block]]:
    """Run a page's Python in the working folder, and its commands too if ``shell`` is true.

    Returns:
        The names that the code defined, and the page's blocks with their output renewed.
    """
    names: dict[str, Any] = {}
    blocks = blocks_of(page)
    for place, block in enumerate(blocks):
        if block.language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(block.text, names)
            printed = stream.getvalue()
        elif block.language == "sh" and shell:
            printed = _output_of(block.text)
        else:
            continue
        following = blocks[place + 1 : place + 3]
        if [later.language for later in following] == ["", "text"] and following[0].text.isspace():
            lines = printed.rstrip().splitlines()
            blocks[place + 2] = Block("text", "".join(f"{line.rstrip()}\n" for line in lines))
    return names, blocks


def refresh(page: Path) -> None:
    """Run a page, and write its new output and pictures in place of the old."""
    page = page.resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        blocks = run(page, shell=page.parent.name == "gallery")[1]
        for name in PICTURE.findall(page.read_text(encoding="utf-8")):
            drawn = Path(name.removeprefix("docs/"))  # the README's pictures are kept there
            if drawn.exists():
                (page.parent / name).parent.mkdir(exist_ok=True)
                shutil.copy(drawn, page.parent / name)
    texts = (f"```{language}\n{text}```\n" if language else text for language, text in blocks)
    page.write_text("".join(texts), encoding="utf-8")


def _output_of(commands: str) -> str:
    """What some shell commands print, with this Python's own ``ibpzoo`` first on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    return subprocess.check_output(["sh", "-ec", commands], env=environment, text=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        refresh(Path(argument))
