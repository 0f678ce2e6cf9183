"""What each column of a table is: data, the rows' names, labels, or something to set aside."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ibpzoo.data.observations import listed
from ibpzoo.io.formulas import unguarded
from ibpzoo.io.reading.cells import Kind, as_labels
from ibpzoo.io.reading.identifiers import identifying, is_long
from ibpzoo.io.reading.request import Reading, Request, SetAside, Unreadable, Weighty

NAMING = re.compile(
    r"(?i:#|id|index|row|row.?names?|names?|subject|participant|unnamed: 0|\.\.\.1|.*[ _.]id)"
    r"|.*[a-z]I[Dd]"
)
"""The headers of a first column that names the rows even if it holds whole numbers."""

_SUMMARY = re.compile(r"((grand )?(total|sum)s?|(mean|average)s?):?", re.I)
_AMOUNT = re.compile(r"[<>$€£] ?[\d.,]+|[\d.,]+ \S{1,4}|\d+[.,]\d+[^\d.,]{1,3}")


class Table(NamedTuple):
    """A rectangle of cells."""

    names: list[str]
    """Empty for a column that has none."""
    header: bool
    kinds: np.ndarray
    values: np.ndarray
    text: Callable[[int], list[str]]
    """A column as it was written."""
    numbers: np.ndarray
    """Each row's number in the file."""
    noun: str = "row"
    separator: str = ""

    def column(self, ask: Request, j: int) -> str:
        """A column, for a message."""
        return repr(self.names[j]) if self.names[j] else str(ask.number(j))

    def cell(self, ask: Request, where: np.ndarray) -> str:
        """The first of some cells, for a message."""
        i, j = divmod(int(where.argmax()), where.shape[1])
        text = self.text(j)[i][:60]
        return f"{self.noun} {self.numbers[i]} holds {text!r} in column {self.column(ask, j)}"


def interpret(table: Table, ask: Request, index: pd.Index | None = None) -> Reading:
    """The data in a table. ``index`` names the rows, if the file keeps those names apart."""
    kinds, notes, labels = table.kinds, [], None
    kept = np.ones(kinds.shape[1], bool)
    if ask.labels is not None:
        j = ask.find("labels", ask.labels, table.names)
        kept[j], labels = False, as_labels(map(unguarded, table.text(j)), ask.markers)
        notes += [f"labels from column {table.column(ask, j)}"]
    if dropped := [ask.find("drop", choice, table.names) for choice in ask.drop]:
        kept[dropped] = False
        notes += [f"dropped: {_columns(table, ask, dropped)}"]
    used = kinds.any(0)
    unnamed = np.array([not name for name in table.names])
    if table.header:
        kept &= used | ~unnamed
    elif not table.separator:  # a sheet's table may start anywhere
        kept[: used.argmax()] = False

    words, truths, numbers = (
        cells.sum(0) for cells in (kinds == Kind.TEXT, kinds == Kind.TRUTH, kinds >= Kind.NUMBER)
    )
    # Some words, such as f for female, are truths only by chance.
    wordy = (words > 0) & (numbers == 0) & (truths <= 4 * words)
    for j in np.flatnonzero((truths > 0) & (numbers == 0))[:20]:
        letters = {text.lower() for text in table.text(j)}
        wordy[j] |= bool(letters & {"t", "f"} and letters & {"y", "n"})
    first, whole = int(kept.argmax()), ~(table.values[:1000] % 1 > 0).any(0)
    if long := is_long(table.names, whole, table.text):
        pivot = "pivot(index={!r}, columns={!r}, values={!r})".format(
            *(name or j for j, name in enumerate(table.names))
        )
        notes += [
            Weighty(
                "this looks like a long table, whose first two columns are ids and not data "
                f"(to make it wide, use pandas' {pivot})"
            )
        ]
    if index is None and kept.sum() > 1:
        index = _row_names(table, ask, first, 2 * words[first] > numbers[first] + truths[first])
        if index is not None:
            kept[first] = False
            note = f"column {table.column(ask, first)} names the rows"
            amounts = all(map(_AMOUNT.fullmatch, filter(None, index[:20])))
            notes += [Weighty(f"{note} (if it is data, remove its units)") if amounts else note]
    if ask.only_known and ask.known and set(ask.known) <= set(table.names):
        others = np.flatnonzero(kept & ~np.isin(table.names, ask.known))
        kept[others] = False
        if len(others):
            notes += [f"set aside, as the fit lacks it: {_columns(table, ask, others)}"]
    notes += _check_totals(table, ask, kept & ~wordy)

    levels = kept & ask.categories & (wordy | (words > numbers / 4))
    for j in np.flatnonzero(kept & ask.categories & (truths > 0) & (numbers == 0)).tolist():
        # Yes and no are text too, unless each is spelled in several ways.
        levels[j] |= len(set(np.array(table.text(j))[kinds[:, j] == Kind.TRUTH])) <= 2
    wordy &= kept & ~levels & ~np.isin(table.names, ask.known) & (kept & ~wordy).any()
    if wordy.any():
        notes += [SetAside(f"set aside as text: {_columns(table, ask, np.flatnonzero(wordy))}")]
    kept &= ~wordy & ~levels
    if not (kept | levels).any():
        raise Unreadable(f"{ask.path} has no columns left for data. Set fewer aside.")
    if words[kept].any():
        raise Unreadable(
            f"In {ask.path}, {table.cell(ask, (kinds == Kind.TEXT) & kept)}, which is not a "
            "number. Write a number there, or NA if it is missing. Leave out a whole column with "
            f"{ask.flag('drop')}, and keep one line of names, above the data."
        )
    notes += _settle_decimals(table, ask, kept)
    values = table.values if kept.all() else np.ascontiguousarray(table.values[:, kept])
    notes += _oddities(table, ask, kept, values, long) if kept.any() else []
    if not table.header and index is None and not levels.any():
        return Reading(values, notes, labels)
    frame = pd.DataFrame(values, index, copy=False)
    for j in np.flatnonzero(levels).tolist():
        cells = np.array([unguarded(cell) for cell in table.text(j)], object)
        cells[(kinds[:, j] <= Kind.GAP) | (kinds[:, j] == Kind.ERROR)] = None
        frame.insert(int((kept | levels)[:j].sum()), f"level {j}", pd.Categorical(cells))
    names = [name for name, keep in zip(table.names, kept | levels, strict=True) if keep]
    frame.columns = pd.Index(names) if table.header else pd.RangeIndex(len(names))
    return Reading(frame, notes, labels)


def counts_off(values: np.ndarray) -> bool:
    """Whether numbers run 0, 1, 2 or 2001, 2002, 2003, as those of rows and columns do."""
    sound = len(values) > 1 and np.isfinite(values).all() and values[0] >= 0
    return bool(sound and values[0] % 1 == 0 and (np.diff(values) == 1).all())


def _row_names(table: Table, ask: Request, j: int, wordy: bool) -> pd.Index | None:
    """A first column's text, if it names the rows and does not measure or classify them."""
    name, kinds = table.names[j], table.kinds[:, j]
    corner = table.header and not name
    if name in ask.known or not (corner or wordy or NAMING.fullmatch(name)):
        return None
    texts = table.text(j)
    distinct = len(set(texts))
    if corner:
        naming = True
    elif wordy:
        naming = 2 * distinct > len(texts) and not (kinds > Kind.NUMBER).any()
    else:
        naming = distinct == len(texts) > 1 and bool((kinds <= Kind.NUMBER).all())
        naming = naming and not (table.values[:, j] % 1 > 0).any()
    return pd.Index([unguarded(text) for text in texts]) if naming else None


def _check_totals(table: Table, ask: Request, data: np.ndarray) -> list[str]:
    """A last row that sums up the others would be fitted as one of them."""
    last, above = table.values[-1], table.values[:-1]
    if not len(above):
        return []
    words = np.flatnonzero(table.kinds[-1] == Kind.TEXT)
    *higher, word = table.text(words[0]) if len(words) else [""]
    called = _SUMMARY.fullmatch(word) and word not in higher
    with np.errstate(all="ignore"):
        counted = data & np.isfinite(last)
        larger = counted & (np.abs(last) > np.fmax.reduce(above))
        adds_up = len(above) >= 5 and larger.sum() >= 2
        adds_up = adds_up and np.allclose(np.nansum(above[:, counted], 0), last[counted], 1e-4, 0)
    if adds_up and not called and last[larger].max() < 10 and not (last[counted] % 1).any():
        return [Weighty(f"{table.noun} {table.numbers[-1]} is the sum of the others, but is kept")]
    if called or adds_up:
        raise Unreadable(
            f"{table.noun.title()} {table.numbers[-1]} of {ask.path} looks like totals or means of "
            "the others. Remove it, or if it is data, rename it or move it up."
        )
    return []


def _settle_decimals(table: Table, ask: Request, kept: np.ndarray) -> list[str]:
    """Choose one decimal mark for the table, and mend the values in which the other groups."""
    forms = Kind.POINT, Kind.COMMA, Kind.POINT_OR_GROUP, Kind.COMMA_OR_GROUP
    point, comma, dotted, grouped = ((table.kinds == form) & kept for form in forms)
    mark = ask.decimal or ("," if comma.any() else "." if point.any() else None)
    if mark is None:  # semicolons are what a spreadsheet uses where the comma is the mark
        usual = "," if table.separator == ";" else "."
        if (odd := dotted if usual == "," else grouped).any():
            raise Unreadable(
                f"In {ask.path}, {table.cell(ask, odd)}, where the mark may set off decimals or "
                f"thousands. Say which is the decimal mark: {ask.flag('decimal', '.')} or "
                f"{ask.flag('decimal', ',')}."
            )
        mark = usual
    own, other, thousands = (comma, point, dotted) if mark == "," else (point, comma, grouped)
    if other.any():
        reason = table.cell(ask, own) if own.any() else f"{ask.flag('decimal', mark)} was given"
        raise Unreadable(
            f"In {ask.path}, {table.cell(ask, other)}, but {reason}. Keep to one decimal mark."
        )
    notes = ["decimal commas"] * (mark == "," and bool(comma.any() or grouped.any()))
    if thousands.any():
        table.values[thousands] = np.round(table.values[thousands] * 1000, 2)
        note = f"{table.cell(ask, thousands)}, taken as thousands"
        notes += [note if ask.decimal else Weighty(note)]
    return notes


def _oddities(
    table: Table, ask: Request, kept: np.ndarray, values: np.ndarray, long: bool
) -> list[str]:
    notes, columns, gaps = [], np.flatnonzero(kept), np.isnan(values)
    if rows := gaps.all(1).sum():
        notes += [f"rows with no values, kept as all missing: {rows}"]
    if (nones := (table.kinds == Kind.NONE) & kept).any():
        notes += [Weighty(f"{table.cell(ask, nones)}, taken as a gap (write 0 if it means zero)")]
    if (errors := (table.kinds == Kind.ERROR) & kept).any():
        notes += [Weighty(f"{table.cell(ask, errors)}, taken as a gap ({errors.sum():,} in all)")]
    if len(empty := columns[gaps.all(0)]):
        notes += [f"no values in {_columns(table, ask, empty)}"]
    if len(gaps) >= 8 and counts_off(table.values[:, columns[0]]):
        notes += [
            Weighty(
                f"column {table.column(ask, columns[0])} only counts the rows, but is kept as data "
                f"(leave it out with {ask.flag('drop')})"
            )
        ]
    elif not long and len(ids := columns[identifying([table.names[j] for j in columns], values)]):
        notes += [
            Weighty(
                f"kept as data, although it may hold ids: {_columns(table, ask, ids)} (leave it "
                f"out with {ask.flag('drop')})"
            )
        ]
    return notes


def _columns(table: Table, ask: Request, which: list[int] | np.ndarray) -> str:
    names = listed([table.column(ask, j) for j in which[:7]], 6)
    return f"column {names}" if len(which) == 1 else f"{len(which):,} columns, {names}"
