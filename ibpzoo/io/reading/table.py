"""What each column of a table is: data, the rows' names, labels, or something to set aside."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ibpzoo.data.observations import listed
from ibpzoo.io.formulas import unguarded
from ibpzoo.io.reading.cells import Kind, as_labels, trimmed
from ibpzoo.io.reading.identifiers import identifying, is_long, never_repeats, survey_bookkeeping
from ibpzoo.io.reading.kinds import Role, levels_of, roles_of
from ibpzoo.io.reading.request import Layout, Reading, Request, SetAside, Unreadable, Weighty

NAMING = re.compile(
    r"(?i:#|id|index|row|row.?names?|names?|subject|participant|unnamed: 0|\.\.\.1|.*[ _.]id)"
    r"|.*[a-z]I[Dd]"
)
"""The headers of a first column that names the rows even if it holds whole numbers."""

_SUMMARY = re.compile(r"((grand )?(total|sum)s?|(mean|average)s?):?", re.I)
"""The name of a last row that sums up the others, such as "Total"."""

_AMOUNT = re.compile(r"[<>$€£] ?[\d.,]+|[\d.,]+ \S{1,4}|\d+[.,]\d+[^\d.,]{1,3}")
"""A number with a currency, a bound or a unit, such as $5, <3 or 12 kg."""


class Levels(NamedTuple):
    """The levels that a file states for a column."""

    names: list[str]
    ordered: bool


class Dropped(str):
    """A note that lists the columns which were dropped on request."""


class Table(NamedTuple):
    """A file's table as a rectangle of cells, before it is decided which columns are data."""

    names: list[str]
    """Each column's name, or "" for one that has none."""
    header: bool
    """Whether the file names its columns."""
    kinds: np.ndarray
    """(rows, columns): each cell's ``Kind``."""
    values: np.ndarray
    """(rows, columns): each cell as a number, or NaN."""
    written: Callable[[int], list[str]]
    """Gives the text of the column at a position, as it was written."""
    numbers: np.ndarray
    """Each row's number in the file."""
    noun: str = "row"
    """What messages call a row: "line" in a text file, and otherwise "row"."""
    separator: str = ""
    levels: Mapping[int, Levels] = {}
    """The levels that the file states for any of its columns, by position."""
    marks_text: bool = False
    """Whether the file tells text from a missing value, by its types or by its quotes."""

    def text(self, j: int) -> list[str]:
        """The text of each cell in column ``j``, without the space around it."""
        return trimmed(self.written(j)).to_pylist()

    def column(self, ask: Request, j: int) -> str:
        """Name column ``j`` for a message: its name in quotes, or its number as the user counts."""
        return repr(self.names[j]) if self.names[j] else str(ask.number(j))

    def cell(self, ask: Request, where: np.ndarray) -> str:
        """Describe the first marked cell for a message, as "line 3 holds 'x' in column 'age'".

        ``where`` is a (rows, columns) mask.
        """
        i, j = divmod(int(where.argmax()), where.shape[1])
        text = self.text(j)[i][:60]
        return f"{self.noun} {self.numbers[i]} holds {text!r} in column {self.column(ask, j)}"


class Source(NamedTuple):
    """Where some data lies in its table, so that the table can be written back whole.

    Attributes:
        table: the file's cells.
        columns: the table's column behind each of the data's.
        naming: the column that names the rows, if one does.
        row_names: the rows' names, if the file keeps those apart from its columns.
    """

    table: Table
    columns: np.ndarray
    naming: int | None
    row_names: pd.Index | None


def interpret(table: Table, ask: Request, index: pd.Index | None = None) -> Reading:
    """Turn a table's cells into data, deciding what each column is.

    A column may hold numbers, levels, tick boxes, the labels or the rows' names, or be set aside,
    and the result notes those choices. ``table.values`` is mended in place. ``index`` names the
    rows, if the file keeps those names apart from its columns.
    """
    kinds = table.kinds
    stored_index = index
    naming = None
    kept, labels, notes = _as_asked(table, ask)
    whole = ~(table.values[:1000] % 1 > 0).any(0)
    if long := not ask.transpose and is_long(table.names, whole, table.text):
        notes += [_long_table_note(table)]
    wanted = np.isin(table.names, [*ask.known])
    wanted[[ask.find("keep", choice, table.names) for choice in ask.keep]] = True
    first = int(kept.argmax())
    may_name = index is None and kept.sum() > 1 and not wanted[first]
    if may_name and (index := _row_names(table, first)) is not None:
        kept[naming := first] = False
        note = f"column {table.column(ask, first)} names the rows"
        amounts = all(map(_AMOUNT.fullmatch, filter(None, index[:20])))
        notes += [Weighty(f"{note} (if it is data, remove its units)") if amounts else note]
    for aside, reason in _not_data(table, ask, long):
        if (aside := aside & kept & ~wanted).any() and (kept & ~aside).any():
            kept &= ~aside
            notes += [SetAside(f"set aside, {reason}: {_columns(table, ask, aside)}")]

    roles = roles_of(table, ask, kept)
    if ask.categories is False and (wordy := (roles == Role.LEVELS) & ~wanted).any():
        if (kept & ~wordy).any():
            kept &= ~wordy
            notes += [SetAside(f"set aside as text: {_columns(table, ask, wordy)}")]
        roles[wordy] = Role.NUMBERS
    numbers, levels, ticks = (kept & (roles == role) for role in Role)
    if not kept.any():
        raise Unreadable(f"{ask.path} has no columns left for data. Set fewer aside.")
    notes += _check_totals(table, ask, numbers)
    if (words := (kinds == Kind.TEXT) & numbers).any():
        raise Unreadable(
            f"In {ask.path}, {table.cell(ask, words)}, which is not a number. Write a number "
            f"there, or if it means a missing value, give it to {ask.flag('missing')}. Keep one "
            "line of names, above the data."
        )
    notes += _settle_decimals(table, ask, numbers)
    table.values[:, ticks] = kinds[:, ticks] != Kind.EMPTY
    if ticks.any():
        notes += [f"tick boxes, where a blank is 0: {_columns(table, ask, ticks)}"]
    notes += _oddities(table, ask, numbers) if numbers.any() else []

    aside = np.setdiff1d(np.flatnonzero(~kept), [naming] * (naming is not None))
    groups = aside, np.flatnonzero(levels), np.flatnonzero(ticks)
    layout = Layout(len(kept), *(Layout.keys(table.names, group) for group in groups))
    source = Source(table, np.flatnonzero(kept), naming, stored_index)
    return Reading(_data(table, ask, kept, levels, index), notes, labels, layout, source)


def _as_asked(table: Table, ask: Request) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Take out of a table the labels' column, the dropped columns, and unnamed empty ones.

    Returns:
        A mask of the columns that are left, the labels or None, and notes on what was taken out.
    """
    kept = np.ones(len(table.names), bool)
    labels = None
    notes = []
    if ask.labels is not None:
        j = ask.find("labels", ask.labels, table.names)
        texts = map(unguarded, table.text(j))
        levels = levels_of(table, ask, j).categories
        kept[j], labels = False, as_labels(texts, ask.markers, levels)
        notes += [f"labels from column {table.column(ask, j)}"]
    if (dropped := np.isin(range(len(kept)), ask.dropped(table.names)) & kept).any():
        kept &= ~dropped
        notes += [Dropped(f"dropped: {_columns(table, ask, dropped)}")]
    used = table.kinds.any(0)
    if table.header:
        kept &= used | np.array([*map(bool, table.names)])
    elif not table.separator:  # a sheet's table may start anywhere
        kept[: used.argmax()] = False
    return kept, labels, notes


def _not_data(table: Table, ask: Request, long: bool) -> Iterator[tuple[np.ndarray, str]]:
    """Yield masks of the columns that are not data, each with the reason for a note.

    They are the columns that an existing fit lacks or, for a new fit, a survey tool's records and
    ids. ``long`` says that the table is in long form, whose ids are kept.
    """
    if ask.known and set(ask.known) <= set(_distinct(table.names)):
        yield ~np.isin(_distinct(table.names), ask.known), "as the fit lacks it"
    elif not ask.layout.width:
        keep = f"to keep it, give {ask.flag('keep')}"
        yield survey_bookkeeping(table.names), f"as a survey tool's own record ({keep})"
        if not long:
            yield identifying(table.names, table.values), f"as it identifies the rows ({keep})"


def _data(
    table: Table, ask: Request, kept: np.ndarray, levels: np.ndarray, index: pd.Index | None
) -> Any:
    """Assemble a table's kept columns as a DataFrame, or an array if none has a name or levels.

    Args:
        table: the file's cells.
        ask: the options of the read.
        kept: a mask of the columns that are data.
        levels: a mask of those among them that become categoricals.
        index: the rows' names, or None.
    """
    numbers = kept & ~levels
    values = table.values if numbers.all() else np.ascontiguousarray(table.values[:, numbers])
    if not table.header and index is None and not levels.any():
        return values
    frame = pd.DataFrame(values, columns=np.flatnonzero(numbers), copy=False)
    if levels.any():
        texts = pd.DataFrame({j: levels_of(table, ask, j) for j in np.flatnonzero(levels).tolist()})
        frame = pd.concat([frame, texts], axis=1).sort_index(axis=1)
    names = pd.Index(_distinct(table.names))[kept] if table.header else pd.RangeIndex(kept.sum())
    frame.columns, frame.index = names, frame.index if index is None else index
    return frame


def _distinct(names: list[str]) -> list[str]:
    """Make columns' names unique as pandas does, with a second x as x.1 and a third as x.2."""
    taken = set(names)
    distinct = []
    seen = collections.Counter[str]()
    for name in names:
        new = name
        while seen[name] and new in taken:
            new, seen[name] = f"{name}.{seen[name]}", seen[name] + 1
        seen[name] = seen[name] or 1
        taken.add(new)
        distinct.append(new)
    return distinct


def _long_table_note(table: Table) -> str:
    """The warning that a table seems to be in long form, with the call that makes it wide."""
    index, columns, values = (name or j for j, name in enumerate(table.names[:3]))
    return Weighty(
        "this looks like a long table, whose first two columns are ids and not data (to make it "
        f"wide, use pandas' pivot(index={index!r}, columns={columns!r}, values={values!r}))"
    )


def counts_off(values: np.ndarray) -> bool:
    """Whether values are consecutive whole numbers, as 0, 1, 2 or 2001, 2002, 2003 are.

    Rows and columns are numbered in that way. There must be two or more, and none negative.
    """
    sound = len(values) > 1 and np.isfinite(values).all() and values[0] >= 0
    return bool(sound and values[0] % 1 == 0 and (np.diff(values) == 1).all())


def _row_names(table: Table, j: int) -> pd.Index | None:
    """The text of column ``j``, the table's first, as an index if it names the rows.

    It is None if the column seems to measure or classify the rows instead.
    """
    name = table.names[j]
    kinds = table.kinds[:, j]
    corner = table.header and not name
    wordy = 2 * (kinds == Kind.TEXT).sum() > (kinds > Kind.TEXT).sum()
    if j in table.levels or not (corner or wordy or NAMING.fullmatch(name)):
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
    """Refuse a table whose last row is the totals or means of the others.

    Such a row would be fitted as one of them. ``data`` is a mask of the columns of numbers. It
    returns a list of notes, which has a warning if the row is a sum of small whole numbers, as that
    may be chance and is kept.
    """
    last = table.values[-1]
    above = table.values[:-1]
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
    """Choose a point or a comma as the table's decimal mark, and return notes on the choice.

    Values in which the other mark sets off thousands are corrected in ``table.values``. A table
    that mixes the two, or leaves the choice in doubt, is refused. ``kept`` is a mask of the columns
    of numbers.
    """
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
    agreeing, clashing, thousands = (
        (comma, point, dotted) if mark == "," else (point, comma, grouped)
    )
    if clashing.any():
        reason = (
            table.cell(ask, agreeing)
            if agreeing.any()
            else f"{ask.flag('decimal', mark)} was given"
        )
        raise Unreadable(
            f"In {ask.path}, {table.cell(ask, clashing)}, but {reason}. Keep to one decimal mark."
        )
    notes = ["decimal commas"] * (mark == "," and bool(comma.any() or grouped.any()))
    if thousands.any():
        table.values[thousands] = np.round(table.values[thousands] * 1000, 2)
        note = f"{table.cell(ask, thousands)}, taken as thousands"
        notes += [note if ask.decimal else Weighty(note)]
    return notes


def _oddities(table: Table, ask: Request, numbers: np.ndarray) -> list[str]:
    """Notes on anything surprising in the columns of numbers, which ``numbers`` marks.

    They report rows or columns with no values, "none" or a spreadsheet's error taken as missing,
    and a first column that may hold ids.
    """
    notes = []
    is_missing = np.isnan(table.values)
    if rows := (
        is_missing[:, numbers].all(1) & (table.kinds[:, ~numbers] <= Kind.GAP).all(1)
    ).sum():
        notes += [f"rows with no values, kept as all missing: {rows}"]
    if (nones := (table.kinds == Kind.NONE) & numbers).any():
        notes += [Weighty(f"{table.cell(ask, nones)}, taken as a gap (write 0 if it means zero)")]
    if (errors := (table.kinds == Kind.ERROR) & numbers).any():
        notes += [Weighty(f"{table.cell(ask, errors)}, taken as a gap ({errors.sum():,} in all)")]
    if (empty := is_missing.all(0) & numbers).any():
        notes += [f"no values in {_columns(table, ask, empty)}"]
    if numbers[0] and never_repeats(table.values[:1000, numbers]):
        column = table.column(ask, 0)
        drop = ask.flag("drop")
        notes += [Weighty(f"kept as data, although it may hold ids: column {column} (see {drop})")]
    return notes


def _columns(table: Table, ask: Request, marked: np.ndarray) -> str:
    """Name the columns that a mask marks, for a note. Several get a count and the first few."""
    which = np.flatnonzero(marked)
    names = listed([table.column(ask, j) for j in which[:7]], 6)
    return f"column {names}" if len(which) == 1 else f"{len(which):,} columns, {names}"
