"""Notes on columns that are fitted as data, although they seem to identify rows."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

_THINGS = "user|item|movie|product|customer|gene|sample|patient|subject|participant|respondent|case"
_IDENTIFYING = re.compile(
    rf"(?i:({_THINGS}|student|record|serial|code|key|zip|no|nr|id)([ _.]?(id|no|nr|number))?\.?)"
    r"|.*[ _.](?i:id)|.*[a-z]I[Dd]"
)
_ASKED = re.compile(r"(?i:variable|question|word|term|feature|time|trial)")


def is_long(names: list[str], whole: np.ndarray, text: Callable[[int], list[str]]) -> bool:
    """Whether a table has a line for each pair, such as a user and an item, and then its value.

    ``whole`` says which columns hold only whole numbers or text.
    """
    if not 3 <= len(names) <= 5 or not whole[:2].all():
        return False
    first, second = (pd.Index(text(j)) for j in (0, 1))
    if first.is_unique or pd.MultiIndex.from_arrays([first, second]).has_duplicates:
        return False
    if _IDENTIFYING.fullmatch(names[0]):
        return bool(_IDENTIFYING.fullmatch(names[1]) or _ASKED.fullmatch(names[1]))
    runs = 1 + (first[1:] != first[:-1]).sum()
    return len(first) >= max(20, 3 * runs) and runs == first.nunique() > 2


def identifying(names: list[str], values: np.ndarray) -> np.ndarray:
    """Which columns seem to hold ids: by their names, or as a first column that never repeats."""
    found = np.array([bool(_IDENTIFYING.fullmatch(name)) for name in names])
    found[found] = ~(values[:, found] % 1 > 0).any(0) & (values[:, found] > 1).any(0)
    found &= 2 * found.sum() <= len(names)  # item_no1, item_no2 and so on are answers
    sample = values[:1000, :20]
    distinct = (sample % 1 == 0).all(0) & (np.diff(np.sort(sample, 0), axis=0) > 0).all(0)
    found[0] |= len(names) > 1 and len(sample) >= 20 and distinct[0] and not distinct[1:].any()
    return found
