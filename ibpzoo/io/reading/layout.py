"""Where the table lies in a grid: its header and its rows, among titles, footnotes and blanks."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from ibpzoo.io.formulas import unguarded
from ibpzoo.io.reading.cells import Kind
from ibpzoo.io.reading.grid import Grid
from ibpzoo.io.reading.headers import is_merged, lines_of_names, lines_of_text, spread_over
from ibpzoo.io.reading.request import NO_SEPARATOR, Request, SetAside, Unreadable, Weighty
from ibpzoo.io.reading.table import NAMING, Table, counts_off

MOST_TITLES = 100
"""How far down a header is looked for."""


def table_in(grid: Grid, ask: Request) -> tuple[Table, list[str]]:
    """Find the table in a grid of cells, leaving out titles, footnotes and blank lines.

    It returns the table, and notes on its header and on what was left out. A layout that could be
    read in two ways is refused.
    """
    lines = np.flatnonzero(grid.filled)
    if not len(lines):
        raise Unreadable(f"{ask.path} is empty. Give a file with at least one row.")
    width = _width(grid, lines)
    noun = grid.noun
    top, header = _top(grid, lines, width, ask)
    bottom = _bottom(grid, lines, top + header, width)
    head = lines[top]
    body = lines[top + header : bottom]
    if not len(body):
        raise Unreadable(
            f"{ask.path} has one {noun}, read as a header, and no rows. Give some data."
        )
    width = int(grid.extents[lines[top:bottom]].clip(max=width).max())
    if width == 1:  # with one column, a blank is a missing value
        body = np.arange(body[0] if not header or top else head + 1, body[-1] + 1)
    unnamed = header and _lacks_a_corner(grid, head, body, width)
    checked = body if unnamed or not header else np.r_[head, body]
    if len(odd := checked[~_fits(grid, checked, width)]):
        _refuse_width(grid, odd[0], checked[_fits(grid, checked, width)], width, ask)

    names = [""] * width
    if header:
        names = [""] * unnamed + [unguarded(name) for name in grid.line(head, width - unnamed)]
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    titled = top > 0 and not grid.separator and lines[top - 1] == head - 1
    levels = lines_of_names(grid, names, body, titled, ask) if header and width > 1 else 0
    for cells in (grid.line(line, width) for line in body[:levels] if grid.filled[line] > 1):
        pairs = zip(spread_over(names, cells), cells, strict=True)
        names = [f"{name} {unguarded(cell)}".strip() for name, cell in pairs]
        names[0] *= bool(cells[0] and grid.filled[body[levels - 1]] > 1)
    more = body[:levels]
    body = body[levels:]
    questions, body = np.split(body, [lines_of_text(grid, body, width) if header else 0])
    kinds, values = (grid.take(flat, body, width) for flat in (grid.kinds, grid.values))
    written = functools.partial(grid.written, body)
    table = Table(names, header, kinds, values, written, grid.numbers[body], noun, grid.separator)
    table = table._replace(marks_text=grid.quotes_text)

    notes = [f"{noun} {grid.numbers[head]} is the header" if header else "no header"]
    if len(more):
        notes += [Weighty(f"taken as more lines of the header: {_quoted(grid, more)}")]
    if len(questions):
        notes += [SetAside(f"skipped as text under the header: {_quoted(grid, questions)}")]
    if top:
        note = f"skipped above the table: {_quoted(grid, lines[:top])}"
        notes += [note if header else SetAside(note)]
    if bottom < len(lines):
        notes += [SetAside(f"skipped below the table: {_quoted(grid, lines[bottom:])}")]
    if width > 1 and (hollow := _hollow(grid, body, head if header or top else 0)):
        notes += [Weighty(f"empty {noun}s skipped: {hollow} (write NA in a row that is all gaps)")]
    return table, notes


def _width(grid: Grid, lines: np.ndarray) -> int:
    """Estimate how many columns the table in these lines of a grid has.

    For text, that is the commonest width of a line, less any separators that end every such line.
    For a sheet, it is the widest row's.
    """
    if not grid.separator:
        return int(grid.extents.max())
    widths = grid.widths[lines]
    counts = np.bincount(widths[widths > 1], minlength=2)
    usual = len(counts) - 1 - int(counts[::-1].argmax())
    if 4 * counts.sum() < len(lines) - MOST_TITLES or not counts.any():
        usual = 1
    return int(grid.extents[lines[widths == usual]].max())


def _fits(grid: Grid, lines: np.ndarray, width: int) -> np.ndarray:
    """Mark the lines that fit a table of ``width`` columns.

    Such a line has nothing beyond that width and, in a text file, has at least that many cells.
    """
    return (grid.extents[lines] <= width) & ((grid.widths[lines] >= width) | (not grid.separator))


def _top(grid: Grid, lines: np.ndarray, width: int, ask: Request) -> tuple[int, bool]:
    """Find where a table starts: how many lines are titles, and whether the next is a header.

    Args:
        grid: the file's cells.
        lines: the positions of its lines that are not empty.
        width: how many columns the table has.
        ask: the request, whose ``header`` may settle the second answer.
    """
    first = lines[:MOST_TITLES]
    kinds = grid.take(grid.kinds, first, width)
    fits = _fits(grid, first, width)
    later = grid.take(grid.kinds, lines[min(len(lines) // 2, MOST_TITLES) :][:1000], width)
    # Columns of values are told from those of text by what lies further down.
    value_columns = (later > Kind.TEXT).sum(0) > (later == Kind.TEXT).sum(0)
    if not value_columns.any():
        value_columns = (later != Kind.TEXT).all(0) | (later == Kind.TEXT).any(0).all()
    words = (kinds == Kind.TEXT) | ((kinds == Kind.TRUTH) & ~(later == Kind.TRUTH).any(0))
    if not _letters(grid, lines[-20:][len(lines[-20:]) // 2 :], width).any():
        words[:10] |= _letters(grid, first[:10], width)  # as n,t above True,False
    for i, line in enumerate(first[:10]):  # (1),(2) numbers the columns, and is not -1,-2
        cells = [cell for cell in grid.line(line, width) if re.fullmatch(r"\(\d+\)", cell)]
        if cells == [f"({n + 1})" for n in range(max(value_columns.sum(), 1))]:
            words[i] |= kinds[i] == Kind.NUMBER
    named = (words & value_columns).sum(1)
    valued = ((kinds > Kind.TEXT) & ~words & value_columns).sum(1)
    remarks = [grid.line(line, 1)[0].startswith("#") for line in first]

    top = 0
    while top + 1 < len(first) and not (fits[top] and valued[top]):
        alone = (
            grid.filled[first[top]] == 1
            and words[top].any()
            and not named[top] * 2 > value_columns.sum()
        )
        remark = remarks[top] and (not fits[top] or 2 * named[top + 1] > value_columns.sum())
        alone &= not (ask.header is False and fits[top] and grid.separator and not value_columns[0])
        if not (remark or (width > 1 and alone and not _heads(kinds[top], value_columns))):
            break
        top += 1
    for i in range(top, len(first)):
        whole = fits[i] or _lacks_a_corner(grid, first[i], lines[i + 1 :], width)
        wordy = 2 * (named[i] + (not fits[i] and words[i, 0])) > value_columns.sum()
        measured = (kinds[i] > Kind.NUMBER).any()  # names seldom have decimals
        wordy |= named[i] > 1 and is_merged(grid, lines[i : i + 2], width)
        if whole and wordy and (ask.header or (ask.header is None and not measured)):
            return i, True
        if 2 * valued[i] > value_columns.sum() or (
            fits[i] and valued[i] and grid.filled[first[i]] > 2
        ):
            break

    line = lines[top]
    pairs = (
        width == 2
        and grid.separator in ", "
        and grid.separator
        and value_columns.all()
        and not named[top]
    )
    titled = top and lines[top - 1] == line - 1 and grid.widths[line - 1] == 1
    if pairs and titled and not remarks[top - 1]:
        # The title may be the header of one column of numbers such as 1,5 or 1 234.
        _refuse_width(grid, line - 1, lines[top:], width, ask)
    if ask.header is not None or not fits[top]:
        return top, bool(ask.header)
    return top, _is_header(grid, lines[top:], width, bool(named[top]), ask)


def _letters(grid: Grid, lines: np.ndarray, width: int) -> np.ndarray:
    """Mark the cells of some lines that are one letter for true or false: t, f, y or n.

    The result is (lines, width). Such a letter may as well be a column's name.
    """
    short = np.array([[len(cell) == 1 for cell in grid.line(line, width)] for line in lines])
    return short & (grid.take(grid.kinds, lines, width) == Kind.TRUTH)


def _heads(kinds: np.ndarray, value_columns: np.ndarray) -> bool:
    """Whether a line with one word is the header of an unnamed index and one column, not a title.

    Args:
        kinds: the ``Kind`` of each cell in the line.
        value_columns: a mask of the columns that hold values, and not text, further down.
    """
    return value_columns.sum() <= 2 and kinds[-1] != Kind.EMPTY


def _is_header(grid: Grid, lines: np.ndarray, width: int, named: bool, ask: Request) -> bool:
    """Whether a table's first line, which is mostly numbers, is a header and not data.

    It may number the columns, or give a scale such as wavelengths. If in doubt, it is refused.

    Args:
        grid: the file's cells.
        lines: the positions of the table's lines, from the one in question on.
        width: how many columns the table has.
        named: whether that line has a word in any column of values.
        ask: the request. A column that it names, if found in the line, makes that a header.
    """
    cells = grid.line(lines[0], width)
    below = lines[1:200]
    chosen = [ask.labels, *ask.drop]
    if any(isinstance(name, str) and not name.isdecimal() and name in cells for name in chosen):
        return True
    if ask.known and set(ask.known) <= set(cells) and not "".join(ask.known).isdecimal():
        return True
    kinds, values = (grid.take(flat, lines[:200], width) for flat in (grid.kinds, grid.values))
    corner = kinds[0, 0] <= Kind.TEXT
    top_row = values[0, int(corner) :]
    others = values[1:, int(corner) :]
    numbered = ask.numbered and counts_off(top_row) and not (others == top_row).all(1).any()
    rising = (
        len(top_row) >= 10
        and (np.diff(top_row) > 0).all()
        and not (np.diff(others) > 0).all(1).any()
    )
    indexed = not cells[0] and (counts_off(values[1:, 0]) or (kinds[1:, 0] == Kind.TEXT).any())
    if numbered and top_row[0] == 0 and len(below) and (indexed or (rising and not corner)):
        return True  # as pandas writes a table that has no names
    if not ask.numbered:
        return named or cells[0].lower() in ("", "row")
    # A header may be a rising scale, such as wavelengths.
    scale = len(top_row) >= 2 <= len(below) and bool((np.diff(top_row) > 0).all())
    if scale:
        among = (np.fmin.reduce(others, None) <= top_row) & (
            top_row <= np.fmax.reduce(others, None)
        )
        scale = not among.any() or (not cells[0] and len(top_row) > 2 and bool(kinds[1:, 0].all()))
    doubtful = named or numbered or indexed or scale or (rising and len(below))
    if doubtful or NAMING.fullmatch(cells[0]):
        raise Unreadable(
            f"{grid.noun.title()} {grid.numbers[lines[0]]} of {ask.path} could be column names or "
            f"data. Say which: {ask.flag('header', True)} or {ask.flag('header', False)}. If it is "
            f"a title, give {ask.flag('skip', int(grid.numbers[lines[0]]))}."
        )
    return False


def _lacks_a_corner(grid: Grid, head: int, body: np.ndarray, width: int) -> bool:
    """Whether a header has no name for a first column of row names, as R writes it.

    Args:
        grid: the file's cells.
        head: the position of the header's line.
        body: the positions of the lines under it.
        width: how many columns those have, which is one more than such a header has.
    """
    if not grid.separator or not grid.widths[head] == grid.extents[head] == width - 1:
        return False
    body = body[:200]
    if width < 3 or not len(body):  # one word above two columns may as well be a title
        return False
    kinds, values = (grid.take(flat, body, 1)[:, 0] for flat in (grid.kinds, grid.values))
    distinct = len(set(grid.column(body, 0))) == len(body)
    worded = (kinds == Kind.TEXT).any() and (kinds <= Kind.TRUTH).all()
    return distinct and bool(worded or counts_off(values))


def _bottom(grid: Grid, lines: np.ndarray, start: int, width: int) -> int:
    """Find where the footnotes under a table begin, as an index into ``lines``.

    Footnotes are last lines of a little text that cannot be a row's name. If there are none, the
    result is ``len(lines)``.

    Args:
        grid: the file's cells.
        lines: the positions of its lines that are not empty.
        start: the index in ``lines`` of the first row of data.
        width: how many columns the table has.
    """
    # Notes may be strewn over several cells. They then have words where the table has numbers.
    last = lines[max(start + 1, len(lines) - MOST_TITLES) :]
    kinds, body = (grid.take(grid.kinds, part, width) for part in (last, lines[start:][:200]))
    numeric = 2 * (body > Kind.TEXT).sum(0) > len(body)
    sparse = (kinds.max(1, initial=0) == Kind.TEXT) & (2 * grid.filled[last] <= width)
    count = int(np.cumprod(sparse[::-1]).sum())
    if count > 1 and (kinds[-count:] == Kind.TEXT)[:, numeric].any():
        return len(lines) - count
    end = len(lines)
    while width > 1 and end > start + 1 and grid.filled[lines[end - 1]] == 1:
        if grid.take(grid.kinds, lines[end - 1 : end], width).max() != Kind.TEXT:
            break
        end -= 1
    for i in range(end, len(lines)):
        text = "".join(grid.line(lines[i]))
        apart = lines[i] > lines[i - 1] + 1
        numeric = grid.kinds[grid.starts[lines[start]]] >= Kind.PADDED
        prose = re.search(r"^[#*(]|: |(\S+ ){3}", text)
        if apart or prose or (numeric and " " in text):
            return i
    return len(lines)


def _hollow(grid: Grid, body: np.ndarray, start: int) -> int:
    """Count the empty rows that are skipped in a table, for a warning.

    In a text file, they are the lines from position ``start`` on that have only separators. In a
    sheet, they are the blank rows among those of ``body``, the table's lines of data.
    """
    if not grid.separator:
        return int(np.ptp(grid.numbers[body]) + 1 - len(body))
    return int(((grid.filled[start:] == 0) & (grid.widths[start:] > 1)).sum())


def _refuse_width(grid: Grid, odd: int, sound: np.ndarray, width: int, ask: Request) -> NoReturn:
    """Raise ``Unreadable`` for a line with the wrong number of values, with the likely remedy.

    Args:
        grid: the file's cells.
        odd: the position of that line.
        sound: the positions of the lines that have the right number.
        width: the right number.
        ask: the request, for the path and the spelling of options.
    """
    number = int(grid.numbers[odd])
    count = grid.extents[odd] if grid.extents[odd] > width else grid.widths[odd]
    remedy = "Give every line the same number, and put in quotes any value that has a separator."
    if len(sound) and odd < sound[0]:
        remedy = (
            "As a header it cannot be matched with the columns. Mend it, or leave it out with "
            f"{ask.flag('skip', number)}."
        )
    if grid.separator == "," and count * 2 == width:
        remedy += " If the commas are decimal marks, save it with semicolons between the values"
        remedy += f", or give {ask.flag('decimal', ',')}." if count == 1 else "."
    if grid.separator == " ":
        remedy += f" If it has one column, give {ask.flag('separator', NO_SEPARATOR)}."
    other = f"line {grid.numbers[sound[0]]} has" if len(sound) else "the table has"
    raise Unreadable(
        f"Line {number} of {ask.path} has {count:,} value{'s' * int(count != 1)}, but {other} "
        f"{width:,}. {remedy}"
    )


def _quoted(grid: Grid, lines: Sequence[int] | np.ndarray) -> str:
    """Describe some lines for a note, as "line 3 ('Its first words...') and 2 more"."""
    text = " ".join(filter(None, grid.line(lines[0])))
    more = f" and {len(lines) - 1} more" * (len(lines) > 1)
    return f"{grid.noun} {grid.numbers[lines[0]]} ({text[:30] + '...' * (len(text) > 30)!r}){more}"
