"""Keeping a spreadsheet from running a name as a formula, and getting the name back."""

from __future__ import annotations

import re
from typing import Any

# A cell may start at a semicolon, a tab or a line break too, as a spreadsheet may split there.
# But one line break or tab after another is ordinary text.
_START = r"(?:^|(?<=[;\t\r\n])(?!'*[\t\r\n]))"
_FORMULA = r"""(?='*(?:(?:[^\S\t\r\n]|")*[=+@\-＝＋＠－]|[\t\r\n]))(?!'*[+-]\d*\.?\d+\Z)"""


def guarded(name: Any) -> Any:
    """Escape text for CSV, with an apostrophe before anything that could start a formula.

    A spreadsheet then shows "=A1" and does not run it. Signed numbers, and values that are not
    text, are returned unchanged.
    """
    return re.sub(_START + _FORMULA, "'", name) if isinstance(name, str) else name


def unguarded(name: str) -> str:
    """Remove the apostrophes that were put in text to stop a spreadsheet running it as a formula.

    This is the inverse of ``guarded``.
    """
    return re.sub(f"{_START}'{_FORMULA}", "", name) if "'" in name else name
