"""Which columns of a table hold numbers, which hold levels, and which are tick boxes."""

from __future__ import annotations

import enum
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ibpzoo.io.formulas import unguarded
from ibpzoo.io.reading.cells import Kind
from ibpzoo.models.columns.orders import natural_order

if TYPE_CHECKING:
    from ibpzoo.io.reading.request import Request
    from ibpzoo.io.reading.table import Table

LEAST_ROWS = 5
"""The rows needed to take a column as tick boxes, or words among numbers as levels.

With fewer rows, a blank beside a label may be a missing value, and a word a slip.
"""

_CODE = re.compile(r"[A-Za-z]{1,3}[-.]?\d[\d.]*[A-Za-z]?|\d[\d.]*[A-Z]")
"""A code such as V58, E11.9 or 12A, which makes codes of the numbers in its column too."""

_NEVER_BESIDE_NA = {"m", "f", "male", "female", "y", "n", "yes", "no", "t", "true", "false"}
"""In a column with only these levels, NA is a missing value however the file wrote it."""


class Role(enum.IntEnum):
    """What a table's column holds: numbers, the levels of a category, or tick boxes."""

    NUMBERS = 0
    LEVELS = 1
    TICKS = 2
    """One label where a box was ticked, and nothing where it was not."""


def roles_of(table: Table, ask: Request, data: np.ndarray) -> np.ndarray:
    """Decide the ``Role`` of each column of a table: numbers, levels or tick boxes.

    ``data`` is a mask of the columns to look at. The others are given ``Role.NUMBERS``.
    """
    roles = np.full(len(data), Role.NUMBERS)
    kinds = table.kinds
    worded = np.isin(np.arange(len(Kind)), (Kind.TEXT, Kind.TRUTH, Kind.NONE, Kind.PADDED))
    layout = ask.layout
    columns = range(len(data))
    stated = [layout.lists(layout.levels + layout.ticks, table.names, j) for j in columns]
    stated = np.array(stated) | np.isin(columns, [*table.levels])
    for j in np.flatnonzero(data & (worded[kinds].any(0) | stated)).tolist():
        roles[j] = _role(table, ask, j)
    return roles


def levels_of(table: Table, ask: Request, j: int) -> pd.Categorical:
    """Read column ``j`` of a table as a pandas categorical, with its missing cells as NaN.

    The levels take the order that the file states, or else any natural order that the words have.
    Otherwise they are sorted, and the categorical is unordered.
    """
    kinds = table.kinds[:, j]
    texts = np.array([*map(unguarded, table.text(j))], object)
    is_level = (kinds > Kind.GAP) & (kinds != Kind.ERROR)
    is_level |= _spelled_like_missing(table, j, set(texts[is_level]))
    is_level &= ~ask.is_marked(texts, table.values[:, j])
    present = sorted(set(texts[is_level]))
    texts[~is_level] = None
    if (stated := table.levels.get(j)) is not None:
        levels, ordered = stated
        levels = [level for level in levels if not ask.is_marked([level])[0]]
        levels += [level for level in present if level not in levels]
    else:
        order = natural_order(present)
        levels = order or present
        ordered = order is not None
    return pd.Categorical(texts, levels, ordered)


def _role(table: Table, ask: Request, j: int) -> Role:
    """Decide whether column ``j`` of a table holds numbers, a category's levels or tick boxes.

    What an earlier fit's layout or the file itself states comes first. Otherwise it goes by the mix
    of words and numbers in the cells.
    """
    kinds = table.kinds[:, j]
    layout = ask.layout
    counts = np.bincount(kinds, minlength=len(Kind))
    words = counts[Kind.TEXT]
    truths = counts[Kind.TRUTH]
    numbers = counts[Kind.PADDED :].sum()
    texts = np.array(table.text(j), object)
    labels = set(texts[kinds != Kind.EMPTY])
    if layout.lists(layout.ticks, table.names, j) and len(labels) <= 1:
        return Role.TICKS
    if layout.lists(layout.levels, table.names, j):
        return Role.LEVELS
    if j in table.levels and ask.categories is not False:
        return Role.LEVELS
    is_new = not layout.width and table.names[j] not in ask.known
    if is_new and len(labels) == 1 and len(kinds) >= LEAST_ROWS and _is_tick_box(table, j, counts):
        return Role.TICKS
    if not (words or numbers):  # yes and no are 1 and 0, but the t and n of a list of codes are not
        letters = {label.lower() for label in labels}
        by_chance = letters & {"t", "f"} and letters & {"y", "n"}
        as_text = ask.categories and truths and len(set(texts[kinds == Kind.TRUTH])) <= 2
        return Role.LEVELS if by_chance or as_text else Role.NUMBERS
    if not numbers:  # some words, such as f for female, are truths only by chance
        return Role.LEVELS if truths <= 4 * words else Role.NUMBERS
    if not words:
        are_padded = counts[Kind.PADDED] and is_new and ask.categories is not False
        return Role.LEVELS if are_padded else Role.NUMBERS
    # A word among numbers is a slip, and is refused, unless it makes them codes or a scale.
    are_codes = all(map(_CODE.fullmatch, set(texts[kinds == Kind.TEXT])))
    are_codes &= 2 * len(labels) <= len(kinds)
    mostly_words = words > numbers / 4 and (len(kinds) >= LEAST_ROWS or bool(ask.categories))
    is_scale = natural_order(sorted(set(texts[kinds >= Kind.TEXT]))) is not None
    return Role.LEVELS if are_codes or mostly_words or is_scale else Role.NUMBERS


def _is_tick_box(table: Table, j: int, counts: np.ndarray) -> bool:
    """Whether column ``j``, which has only one label, is a tick box: a word or a yes, and blanks.

    ``counts`` has the number of its cells of each ``Kind``.
    """
    says_yes = counts[Kind.TRUTH] and (table.values[:, j] == 1).any()
    return bool((counts[Kind.TEXT] or counts[Kind.NONE] or says_yes) and counts[Kind.EMPTY])


def _spelled_like_missing(table: Table, j: int, levels: set[str]) -> np.ndarray:
    """Mark the cells of column ``j`` that are levels but read as missing, as the region NA does.

    ``levels`` are the column's other levels. Such a cell must be quoted or typed as text or, if the
    file cannot show that, be an NA among codes in capitals.
    """
    kinds = table.kinds[:, j]
    if not (kinds == Kind.TEXT).any() or {level.lower() for level in levels} <= _NEVER_BESIDE_NA:
        return np.zeros(len(kinds), bool)
    if table.marks_text:
        return kinds == Kind.STATED_GAP
    are_codes = all(re.fullmatch("[A-Z]{2,}", level) for level in levels)
    return (np.array(table.text(j), object) == "NA") & are_codes
