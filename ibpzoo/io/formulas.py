"""Keeping a spreadsheet from running a name as a formula, and getting the name back."""

from __future__ import annotations

import re
from typing import Any

# A cell may start at a semicolon, a tab or a line break too, as a spreadsheet may split there.
# But one line break or tab after another is ordinary text.
_START = r"(?:^|(?<=[;\t\r\n])(?!'*[\t\r\n]))"
_FORMULA = r"""(?='*(?:(?:[^\S\t\r\n]|")*[=+@\-＝＋＠－]|[\t\r\n]))(?!'*[+-]\d*\.?\d+\Z)"""


def guarded(name: Any) -> Any:
    """A name, with an apostrophe before anything in it that could start a formula."""
    return re.sub(_START + _FORMULA, "'", name) if isinstance(name, str) else name


def unguarded(name: str) -> str:
    """The inverse."""
    return re.sub(f"{_START}'{_FORMULA}", "", name) if "'" in name else name
