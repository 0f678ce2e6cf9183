"""Delimited text, gzipped or not: from bytes to lines of cells."""

from __future__ import annotations

import codecs
import collections
import contextlib
import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

from .. import memory
from .cells import Kind, classify, trimmed
from .grid import CELL_BYTES, LINE_BYTES, Grid, Line
from .request import Request, Unreadable

GZIP = b"\x1f\x8b"

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
"""The earlier wins a tie, as 1,5;2,5 holds two numbers and not three."""

_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8-sig",
}


def read_text(ask: Request) -> tuple[Grid, list[str]]:
    """A file's cells, and notes on its dialect."""
    with ask.opening("text"):
        encoding = _survey(ask)
        with _lines(ask, encoding) as lines:
            sample = list(itertools.islice(lines, 200))
            if any(re.search(r"[\0-\x08\x0e-\x19]", line) for line in sample):
                raise UnicodeError
            stated = sample and re.fullmatch(r'"?sep=([\t;,| ])"?\s*', sample[0], re.I)
            separator = stated[1] if stated else _separator(ask, sample)
            rest = itertools.chain(sample[bool(stated) :], lines)
            grid = Grid.of(_cells(ask, rest, separator, ask.skip + bool(stated)), separator)
    notes = [f"{encoding} text"] * (not encoding.startswith("UTF-8"))
    if separator in SEPARATORS and separator != ",":
        notes += [f"{SEPARATORS[separator]} between the values"]
    return grid, notes


@contextlib.contextmanager
def _bytes(ask: Request) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file's content, and the file itself."""
    with ask.path.open("rb") as file, gzip.open(file) as unpacked:
        yield (unpacked if file.peek(2)[:2] == GZIP else file), file  # type: ignore[misc]


@contextlib.contextmanager
def _lines(ask: Request, encoding: str) -> Iterator[Iterator[str]]:
    with _bytes(ask) as (content, _), io.TextIOWrapper(content, encoding) as text:
        try:
            yield itertools.islice(text, ask.skip, None)
        except UnicodeError as error:
            raise Unreadable(
                f"{ask.path} is not text in UTF-8, UTF-16 or Windows-1252. Save the table as CSV "
                "in UTF-8."
            ) from error


def _survey(ask: Request) -> str:
    """The encoding, from one pass that keeps nothing and stops if the text is too large.

    Statistical detectors are wrong on some tables, which have few letters to go by. So it is what
    a byte-order mark says, or else UTF-8 if that is valid, or else Windows-1252.
    """
    needed, free, size = 0, memory.room(), ask.path.stat().st_size
    utf8, encoding = codecs.getincrementaldecoder("utf-8")(), None
    with _bytes(ask) as (content, file):
        while block := content.read(2**22):
            if not needed:
                encoding = next((name for m, name in _MARKS.items() if block.startswith(m)), None)
                if encoding is None and 3 * block.count(0) > len(block):
                    encoding = "UTF-16-BE" if block[::2].count(0) > len(block) / 4 else "UTF-16-LE"
            lines = max(block.count(b"\n"), block.count(b"\r"))
            cells = max(block.count(mark.encode()) for mark in "\t;,|") or block.count(b" ")
            needed += 2 * len(block) + CELL_BYTES * (cells + lines) + LINE_BYTES * lines
            if needed > free:
                remedy = (
                    "Give fewer rows or columns, or save the numbers as .npy, which needs less."
                )
                whole = needed * size / file.tell()
                memory.require(whole, f"Reading the text in {ask.path}", remedy, free)
            try:
                utf8.decode(b"" if encoding else block)
            except UnicodeDecodeError:
                encoding = "Windows-1252"
    return encoding or ("Windows-1252" if utf8.getstate()[0] else "UTF-8")


def _separator(ask: Request, sample: list[str]) -> str:
    """The one that splits most lines, into the largest share of values. A line end means none."""
    lines = [line[:4096] for line in sample if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    shares, even = {}, set()
    for separator in (*SEPARATORS, "\n"):
        rows = [_split(line, separator) for line in lines]
        widths = collections.Counter(map(len, rows))
        if separator == "\n" or (widths and max(widths, key=lambda n: (widths[n], n)) > 1):
            kinds = classify(trimmed(itertools.chain(*rows)))[0]
            shares[separator] = (kinds > Kind.TEXT).sum() / max((kinds >= Kind.TEXT).sum(), 1)
            even |= {separator} if len(widths) == 1 else set()
    if " " not in even and even - {"\n"}:  # as in "60 kg,1"
        shares.pop(" ", None)
    # One column of numbers is also what spaces or commas would split, if they belong in numbers.
    if " " in shares and shares[" "] <= max(s for mark, s in shares.items() if mark != " "):
        whole = classify(trimmed(line for line in lines))[0]
        headed = " " in even  # a word for each group of digits
        if len(shares) > 2 or (whole[int(headed) :] != Kind.NUMBER).any() or not shares[" "]:
            del shares[" "]
    if ask.decimal == "," and not any('"' in line for line in lines):
        shares.pop(",", None)
    return max(shares, key=shares.__getitem__)


def _split(line: str, separator: str) -> list[str]:
    if separator == "\n":
        return [line.strip().strip('"')]
    line = line.strip() if separator == " " else line.rstrip("\n")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _cells(ask: Request, lines: Iterable[str], separator: str, before: int) -> Iterator[Line]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    delimiter = "\0" if separator == "\n" else separator
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = before
    try:
        for cells in reader:
            yield number + 1, ["NA"] if cells == [""] and separator == "\n" else cells
            number = before + reader.line_num
    except csv.Error as error:
        raise Unreadable(
            f"Line {number + 1} of {ask.path} is not valid CSV ({error}). Close each quoted value "
            "just before its separator, and double any quote inside one."
        ) from error
