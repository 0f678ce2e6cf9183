"""Keeping a spreadsheet from running a name as a formula, and getting the name back."""

from __future__ import annotations

import re
from typing import Any

_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")
_NUMBER = re.compile(r"'*[+-]\d*\.?\d+")


def guarded(name: Any) -> Any:
    """A name, behind an apostrophe if it starts as a formula does."""
    return f"'{name}" if isinstance(name, str) and _is_formula(name) else name


def unguarded(name: str) -> str:
    """The inverse."""
    return name[1:] if name.startswith("'") and _is_formula(name) else name


def _is_formula(name: str) -> bool:
    return bool(_FORMULA.match(name)) and not _NUMBER.fullmatch(name)
