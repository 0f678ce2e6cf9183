"""Excel workbooks, new and old: from a sheet to lines of cells."""

from __future__ import annotations

import contextlib
import datetime
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.data.observations import listed
from ibpzoo.io.reading.cells import Kind
from ibpzoo.io.reading.grid import CELL_BYTES, Grid, Line
from ibpzoo.io.reading.request import Request, Unreadable, Weighty
from ibpzoo.system import memory

MOST_XML = 2**31
"""Bytes that an .xlsx may unpack to: about 50 million cells, which take some minutes to read."""

_SMALLER = "Save the sheet as CSV or Parquet, or give fewer rows."


class _Sheet(NamedTuple):
    """One sheet of a workbook, not yet read. Calling ``rows`` gives the cells of each row."""

    name: str
    visible: bool
    rows: Callable[[], Iterator[list[str | float]]]
    notes: list[str]
    """What reading all of its rows has found."""


def read_workbook(ask: Request, old: bool) -> tuple[Grid, list[str]]:
    """Read the cells of the Excel sheet that was asked for, or of the only one that holds a table.

    ``old`` says that the file is .xls, and not .xlsx. It returns the grid, and notes on the sheet.
    """
    with ask.opening("an Excel workbook"), (_xls if old else _xlsx)(ask) as sheets:
        names = [sheet.name for sheet in sheets]
        if ask.sheet is not None:
            sheet = sheets[ask.find("sheet", ask.sheet, names, "sheet")]
        else:
            tables = [candidate for candidate in sheets if candidate.visible] or sheets
            tables = [
                candidate for candidate in tables if len(tables) > 1 and _has_values(ask, candidate)
            ] or tables
            if len(tables) > 1:
                raise Unreadable(
                    f"{ask.path} has several sheets. Choose one with {ask.flag('sheet')}: "
                    f"{listed(names, 40)}."
                )
            sheet = tables[0]
        grid = Grid.of(_lines(ask, sheet), "", ask.markers, ask.not_missing)
        return grid, [f"sheet {sheet.name!r}"] * (len(sheets) > 1) + sheet.notes[-1:]


def _has_values(ask: Request, sheet: _Sheet) -> bool:
    """Whether a sheet seems to hold a table: two of its first 200 rows have a number, yes or no."""
    grid = Grid.of(itertools.islice(_lines(ask, sheet), 200))
    lines = np.searchsorted(grid.starts, np.flatnonzero(grid.kinds > Kind.TEXT), "right")
    return len(set(lines)) > 1


def _lines(ask: Request, sheet: _Sheet) -> Iterator[Line]:
    """Yield the number and cells of each row of a sheet that holds anything, after ``ask.skip``.

    Empty rows are kept while the sheet has one column. A sheet too large for memory is refused, and
    one stray cell far to the right widens all its rows.
    """
    count = 0
    width = 0
    free = memory.room()
    for number, cells in enumerate(sheet.rows(), 1):
        while cells and cells[-1] == "":
            cells.pop()
        if number > 2**20:
            raise OSError("it has more rows than a sheet can")
        if number > ask.skip and (cells or width == 1):
            count = count + 1
            width = max(width, len(cells))
            if (needed := count * width * CELL_BYTES) > free:
                job = f"Reading {count:,} rows of {width:,} cells from {ask.path}"
                memory.require(needed, job, f"Clear any stray cells. {_SMALLER}", free)
            yield number, cells


@contextlib.contextmanager
def _xlsx(ask: Request) -> Iterator[list[_Sheet]]:
    """Open an .xlsx workbook, and yield its sheets, whose rows are read on demand.

    A formula gives its saved result, and is refused if it has none. A workbook that is too large,
    or is Strict Open XML, is refused too.
    """
    import openpyxl

    with zipfile.ZipFile(ask.path) as archive:
        size = sum(part.file_size for part in archive.infolist())
        with archive.open("xl/workbook.xml") as part:
            settings = part.read(2**24)
    if b"purl.oclc.org/ooxml/spreadsheetml" in settings:
        raise Unreadable(
            f"{ask.path} is a Strict Open XML workbook, which cannot be read. Open it in a "
            "spreadsheet, and save it as an ordinary Excel workbook or as CSV."
        )
    # A program that writes formulas and cannot compute them stores 0, and asks for this.
    uncomputed = re.search(rb"fullCalcOnLoad=.(1|true)", settings)
    memory.require(4 * size, f"Unpacking {ask.path}", _SMALLER)
    if size > MOST_XML:
        raise memory.TooLarge(
            f"{ask.path} unpacks to {memory.amount(size)}, and the limit for a workbook is "
            f"{memory.amount(MOST_XML)}. {_SMALLER}"
        )
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):

        @functools.cache
        def book(results: bool) -> Any:
            file = stack.enter_context(ask.path.open("rb"))  # by name, it would go by the suffix
            return openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)

        def cells(name: str, results: bool) -> Iterator[Any]:
            sheet = book(results)[name]
            sheet.reset_dimensions()  # some programs state them wrongly
            return sheet.iter_rows()

        def unsaved(cell: Any) -> Unreadable:
            return Unreadable(
                f"Cell {cell.coordinate} of {ask.path} is a formula whose result was not saved. "
                "Open the workbook in a spreadsheet, recalculate it, and save it again."
            )

        def rows(name: str, notes: list[str]) -> Iterator[list[str | float]]:
            computed = None
            done = 0
            zero = None
            others = False
            for i, row in enumerate(cells(name, False)):
                if formulas := [j for j, cell in enumerate(row) if cell.data_type == "f"]:
                    computed = computed or cells(name, True)
                    row = next(itertools.islice(computed, i - done, None))
                    done = i + 1
                for cell in (row[j] for j in formulas):
                    if cell.value is None and cell.data_type == "n":
                        raise unsaved(cell)
                    zero = zero or (cell.value == 0 and cell)
                    others = others or cell.value != 0
                yield [_plain(cell.value) for cell in row]
            if uncomputed and zero and not others:
                raise unsaved(zero)
            if uncomputed and zero:
                notes += [Weighty(f"the formula in {zero.coordinate} is 0, or was never computed")]

        sheets = [
            (sheet.title, sheet.sheet_state == "visible", list[str]())
            for sheet in book(False).worksheets
        ]
        yield [
            _Sheet(name, shown, functools.partial(rows, name, notes), notes)
            for name, shown, notes in sheets
        ]


@contextlib.contextmanager
def _xls(ask: Request) -> Iterator[list[_Sheet]]:
    """Open an old .xls workbook, and yield its sheets, with dates and errors as text."""
    import xlrd

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        return (
            xlrd.error_text_from_code[cell.value]
            if cell.ctype == xlrd.XL_CELL_ERROR
            else cell.value
        )

    def rows(sheet: Any) -> Iterator[list[str | float]]:
        return ([_plain(value(cell)) for cell in row] for row in sheet.get_rows())

    memory.require(12 * ask.path.stat().st_size, f"Reading {ask.path}", _SMALLER)
    content = ask.path.read_bytes()
    log = io.StringIO()
    with xlrd.open_workbook(file_contents=content, logfile=log, ragged_rows=True) as book:
        yield [
            _Sheet(sheet.name, not sheet.visibility, functools.partial(rows, sheet), [])
            for sheet in book.sheets()
        ]


def _plain(value: Any) -> str | float:
    """A workbook's cell as a float if it is one, or else as text. A date drops a midnight time."""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else value if isinstance(value, float) else str(value)
