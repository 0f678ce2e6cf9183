"""Delimited text, gzipped or not: from bytes to lines of cells."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import gzip
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import IO

import clevercsv
from charset_normalizer import from_bytes

from ibpzoo.io.reading.cells import MISSING_WORDS, QUOTED
from ibpzoo.io.reading.grid import CELL_BYTES, LINE_BYTES, Grid, Line
from ibpzoo.io.reading.request import KNOWN, NO_SEPARATOR, SEPARATORS, Request, Unreadable, Weighty
from ibpzoo.system import memory

GZIP = b"\x1f\x8b"
"""The bytes that begin a gzipped file."""

SAMPLE_LINES = 100
"""The separator is found from the start of this many lines."""

SAMPLE_WIDTH = 1000
"""How many characters of each line are used to find the separator."""

_NARROW = ["utf_8", "cp1252"]
"""The encodings that are always tried. A free guess misreads tables, which have few letters."""

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
"""The encodings that are tried too if the file has a zero byte, as every digit in them has."""


def read_text(ask: Request) -> tuple[Grid, list[str]]:
    """Read a delimited text file as a grid of cells, with notes on its encoding and separator."""
    with ask.opening("text"), text_of(ask) as (text, notes):
        lines = itertools.islice(text, ask.skip, None)
        sample = list(itertools.islice(lines, SAMPLE_LINES))
        if any(re.search(r"[\0-\x08\x0e-\x19]", line) for line in sample):
            raise UnicodeError
        stated = sample and re.fullmatch(r'"?sep=([\t;,| ])"?\s*', sample[0], re.I)
        start = "".join(
            line[:SAMPLE_WIDTH].rstrip("\r\n") + "\n" for line in sample[bool(stated) :]
        )
        separator = ask.separator or (stated[1] if stated else _separator(ask, start))
        rest = itertools.chain(sample[bool(stated) :], lines)
        cells = _cells(ask, rest, separator, ask.skip + bool(stated))
        grid = Grid.of(cells, separator, ask.markers, ask.not_missing)
    if separator not in (",", NO_SEPARATOR):
        notes += [f"{SEPARATORS[separator]} between the values"]
    # A file that quotes every cell, or only those that need it, says nothing by its quotes.
    quotes_words = re.search(r'(?m)(^|[\t;,| ])"[^\W\d]\w*"($|[\t;,| ])', start)
    has_bare_cells = re.search(r"\w", re.sub(r'"[^"]*"', "", start.partition("\n\n")[2] or start))
    return dataclasses.replace(grid, quotes_text=bool(quotes_words and has_bare_cells)), notes


class Guess(Weighty):
    """A note that the text's encoding was not stated, and may be another."""


@contextlib.contextmanager
def unpacked(ask: Request) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open ``ask.path``, and yield two binary streams: its content, and the raw file.

    The content is decompressed if the file is gzipped, and is otherwise the raw file itself.
    """
    with ask.path.open("rb") as file, gzip.open(file) as content:
        yield (content if file.peek(2)[:2] == GZIP else file), file  # type: ignore[misc]


@contextlib.contextmanager
def text_of(ask: Request) -> Iterator[tuple[Iterator[str], list[str]]]:
    """Open a text file, gzipped or not, and yield its decoded lines and a list of notes.

    The encoding is detected unless ``ask`` names it, and is noted if it is found not to be UTF-8. A
    file that is too large or cannot be decoded is refused.
    """
    _check_size(ask)
    encoding = ask.encoding
    notes = []
    option = ask.flag("encoding")
    with unpacked(ask) as (content, _):
        if encoding is None:
            encoding, sure = _encoding_of(content.read())
            content.seek(0)
            if encoding != "utf_8":
                note = f"{encoding} text"
                notes += [note if sure else Guess(f"taken as {note} (if not, give {option})")]
        try:
            with io.TextIOWrapper(content, encoding, newline="") as text:
                yield itertools.chain([text.readline().removeprefix("\ufeff")], text), notes
        except UnicodeError as error:
            raise Unreadable(
                f"{ask.path} is not text in {ask.encoding or 'UTF-8, UTF-16 or Windows-1252'}. If "
                f"it is text, name its encoding with {option}, or save it as CSV in UTF-8. "
                f"Otherwise give the data as {KNOWN}."
            ) from error


def _encoding_of(content: bytes) -> tuple[str, bool]:
    """The likeliest encoding of some bytes, and whether a byte-order mark states it."""
    ranked = from_bytes(content, cp_isolation=_NARROW + _WIDE * (0 in content), threshold=1.0)
    # The ranking is by how much the text is like prose. Valid UTF-8 beyond ASCII is no accident.
    sure = (match for match in ranked if match.encoding == "utf_8" and not content.isascii())
    best = next(sure, ranked.best())
    return ("utf_8", False) if best is None else (best.encoding, best.bom)


def _check_size(ask: Request) -> None:
    """Refuse a text file whose table would not fit in memory, in one pass that keeps nothing."""
    needed = 0
    free = memory.room()
    size = ask.path.stat().st_size
    with unpacked(ask) as (content, file):
        while block := content.read(2**22):
            lines = max(block.count(b"\n"), block.count(b"\r"))
            cells = max(block.count(mark.encode()) for mark in "\t;,|") or block.count(b" ")
            needed += 2 * len(block) + CELL_BYTES * (cells + lines) + LINE_BYTES * lines
            if needed > free:
                remedy = (
                    "Give fewer rows or columns, or save the numbers as .npy, which needs less."
                )
                whole = needed * size / file.tell()
                memory.require(whole, f"Reading the text in {ask.path}", remedy, free)


def _separator(ask: Request, start: str) -> str:
    """Detect what separates a text file's values, from ``start``, the text of its first lines.

    It is the one that gives the most even table of sensible values, by CleverCSV's measure, or
    "none" for a single column. The file is refused if that is not clear.
    """
    allowed = [mark for mark in SEPARATORS if mark != ask.decimal or '"' in start]
    with warnings.catch_warnings(action="ignore"):
        dialect = clevercsv.Detector().detect(start, delimiters=allowed, method="consistency")
    if dialect is None:
        raise Unreadable(
            f"It is not clear what separates the values in {ask.path}. Say which, as with "
            f"{ask.flag('separator', ',')}, or give {ask.flag('separator', NO_SEPARATOR)} if it "
            "has one column."
        )
    return dialect.delimiter or NO_SEPARATOR


def _cells(ask: Request, lines: Iterable[str], separator: str, before: int) -> Iterator[Line]:
    """Parse lines of delimited text, and yield each row's line number and its cells.

    A quoted word for a missing value gets ``QUOTED`` after it. Invalid CSV is refused.

    Args:
        ask: the request, whose path the errors name.
        lines: the text to parse.
        separator: what lies between the values, or "none" for a single column.
        before: how many of the file's lines come before these.
    """
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    delimiter = "\0" if separator == NO_SEPARATOR else separator
    mark = re.escape(delimiter)
    words = "|".join(map(re.escape, MISSING_WORDS))
    quoted = re.compile(rf'(?i)((?:^|{mark}) *"(?:{words}))"(?={mark}|\r?$)')
    lines = (quoted.sub(rf'\1{QUOTED}"', line) if '"' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = before
    try:
        for cells in reader:
            yield number + 1, ["NA"] if cells == [""] and separator == NO_SEPARATOR else cells
            number = before + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise Unreadable(
                f"Line {number + 1} of {ask.path} has a cell of more than "
                f"{csv.field_size_limit():,} characters, or a quote that is never closed. Shorten "
                "or remove that cell."
            ) from error
        raise Unreadable(
            f"Line {number + 1} of {ask.path} is not valid CSV ({error}). Close each quoted value "
            "just before its separator, and double any quote inside one."
        ) from error
