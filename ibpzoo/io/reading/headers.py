"""Lines under a header that are not data: a survey's questions, or a second line of names."""

from __future__ import annotations

import numpy as np

from ibpzoo.io.reading.cells import Kind
from ibpzoo.io.reading.grid import Grid
from ibpzoo.io.reading.request import Request, Unreadable

MOST_LINES = 3
"""The most lines under a header that may continue its names."""

SAMPLE = 200
"""How many rows show what a column usually holds."""


def is_merged(grid: Grid, lines: np.ndarray, width: int) -> bool:
    """Whether two lines are a header in which the first names groups, and the second their columns.

    The second line's names must repeat in each group, as under a spreadsheet's merged cells.

    Args:
        grid: the file's cells.
        lines: the positions of the two lines in the grid.
        width: how many columns the table has.
    """
    groups = grid.line(lines[0], width)[1:]
    names = grid.line(lines[-1], width)[1:]
    period = next((j for j, group in enumerate(groups) if j and group), 0)
    return period > 1 and bool(groups[0]) and all(names) and names[period:] == names[:-period]


def lines_of_names(
    grid: Grid, names: list[str], body: np.ndarray, titled: bool, ask: Request
) -> int:
    """Count the lines under a header that continue its names, as pandas writes several levels.

    Such a line tells apart columns that share a name, or else lacks a name of its own where every
    row has one. A line that could be either names or data is refused.

    Args:
        grid: the file's cells.
        names: the names in the header's first line.
        body: the positions in the grid of the lines under it.
        titled: whether a sheet has a title just above the header. A merged cell leaves its name
            over the first of its columns alone, so a sheet's only group of columns looks like a
            title.
        ask: the path and the options of the read.
    """
    for count in range(min(MOST_LINES, len(body) - 1)):
        cells = grid.line(body[count], len(names))
        below = body[count + 1 :][:SAMPLE]
        kinds = grid.take(grid.kinds, body[count:][: SAMPLE + 1], len(names))
        values = grid.take(grid.values, body[count:][: SAMPLE + 1], len(names))
        shared = _shared(spread_over(names, cells)[1:] if names[0] not in names[1:] else names)
        unnamed = not names[0] and not cells[0] and all(grid.column(below, 0))
        if (count or (titled and not names[0])) and cells[0] and not any(cells[1:]):
            return count + 1  # that line is the name of the index
        measured = (kinds[0] > Kind.NUMBER) | (values[0] % 1 > 0)
        if not all(cells[1:]) or not (shared or unnamed) or measured.any():
            return count
        joined = [
            f"{upper} {lower}".strip()
            for upper, lower in zip(spread_over(names, cells), cells, strict=True)
        ]
        worded = ((kinds[0] == Kind.TEXT) & (kinds[1:] >= Kind.PADDED).any(0)).any()
        index_name = grid.filled[below[0]] == 1 and bool(grid.column(below[:1], 0)[0])
        if not (unnamed or worded or index_name):
            with np.errstate(all="ignore"):
                low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
            foreign = ((values[0] < low) | (values[0] > high))[1:].all() and len(below) > 1
            if foreign and not _shared(joined) and ask.header is None and all(names[1:]):
                raise Unreadable(
                    f"{grid.noun.title()} {grid.numbers[body[count]]} of {ask.path} could be a "
                    "second line of the header, as names repeat in the first. Join the two into "
                    f"one line, or if it is data, give {ask.flag('header', True)}."
                )
            return count
        names = joined
    return min(MOST_LINES, max(len(body) - 1, 0))


def spread_over(names: list[str], cells: list[str]) -> list[str]:
    """Repeat each name in a header over the unnamed columns after it, as a merged cell spans them.

    ``cells`` is the line below the header. A column that is empty there stays unnamed.
    """
    spread = names[:1]
    for name, cell in zip(names[1:], cells[1:], strict=True):
        spread.append(name or (spread[-1] if cell else ""))
    return spread


def lines_of_text(grid: Grid, body: np.ndarray, width: int) -> int:
    """Count the lines under a header that are text, such as a survey's questions, and not data.

    They are known by having text in columns that otherwise hold numbers or a few levels.

    Args:
        grid: the file's cells.
        body: the positions in the grid of the lines under the header.
        width: how many columns the table has.
    """
    for count in range(min(MOST_LINES - 1, len(body) - 1), 0, -1):
        kinds = grid.take(grid.kinds, body[:SAMPLE], width)
        below = body[count:SAMPLE]
        numeric = (kinds[count:] > Kind.TEXT).any(0) & ~(kinds[count:] == Kind.TEXT).any(0)
        words = kinds[:count] == Kind.TEXT
        if (numeric & ~words & (kinds[:count] != Kind.EMPTY)).any():
            continue
        telling = numeric.copy()
        for j in np.flatnonzero(~numeric & words.any(0))[:50]:
            levels = set(grid.column(below, j))
            telling[j] = 4 * len(levels) <= len(below)
            words[:, j] &= [cell not in levels for cell in grid.column(body[:count], j)]
        enough = numeric.any() or telling.sum() > 2
        if enough and (2 * (words & telling).sum(1) > telling.sum()).all():
            return count
    return 0


def _shared(names: list[str]) -> bool:
    """Whether any two columns have the same name. Empty names do not count."""
    named = list(filter(None, names))
    return len(set(named)) < len(named)
