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
"""With fewer rows, a blank beside a label may be a missing value, and a word a slip."""

_CODE = re.compile(r"[A-Za-z]{1,3}[-.]?\d[\d.]*[A-Za-z]?|\d[\d.]*[A-Z]")
"""Such as V58, E11.9 or 12A, which make codes of the numbers beside them."""

_NEVER_BESIDE_NA = {"m", "f", "male", "female", "y", "n", "yes", "no", "t", "true", "false"}
"""Among only these, NA is a missing value however the file wrote it."""


class Role(enum.IntEnum):
    """What a column holds."""

    NUMBERS = 0
    LEVELS = 1
    TICKS = 2
    """One label where a box was ticked, and nothing where it was not."""


def roles_of(table: Table, ask: Request, data: np.ndarray) -> np.ndarray:
    """The ``Role`` of each column. Only those that ``data`` marks are looked at."""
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
    """A column of levels, in the file's order if it has one, or else in any that the words have."""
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
    """Whether a column that has one label besides its empty cells is a tick box."""
    says_yes = counts[Kind.TRUTH] and (table.values[:, j] == 1).any()
    return bool((counts[Kind.TEXT] or counts[Kind.NONE] or says_yes) and counts[Kind.EMPTY])


def _spelled_like_missing(table: Table, j: int, levels: set[str]) -> np.ndarray:
    """Which cells are levels although they read as missing, as the region NA does."""
    kinds = table.kinds[:, j]
    if not (kinds == Kind.TEXT).any() or {level.lower() for level in levels} <= _NEVER_BESIDE_NA:
        return np.zeros(len(kinds), bool)
    if table.marks_text:
        return kinds == Kind.STATED_GAP
    are_codes = all(re.fullmatch("[A-Z]{2,}", level) for level in levels)
    return (np.array(table.text(j), object) == "NA") & are_codes
