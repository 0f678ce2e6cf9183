"""Delimited text, gzipped or not: from bytes to lines of cells."""

from __future__ import annotations

import collections
import contextlib
import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

from charset_normalizer import from_bytes

from ibpzoo.io.reading.cells import Kind, classify, trimmed
from ibpzoo.io.reading.grid import CELL_BYTES, LINE_BYTES, Grid, Line
from ibpzoo.io.reading.request import KNOWN, Request, Unreadable, Weighty
from ibpzoo.system import memory

GZIP = b"\x1f\x8b"

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
"""The earlier wins a tie, as 1,5;2,5 holds two numbers and not three."""

_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
"""The encodings that are told apart. A free guess misreads tables, which have few letters. In a
wide one, every digit has a zero byte."""


def read_text(ask: Request) -> tuple[Grid, list[str]]:
    """A file's cells, and notes on its dialect."""
    with ask.opening("text"), text_of(ask) as (text, notes):
        lines = itertools.islice(text, ask.skip, None)
        sample = list(itertools.islice(lines, 200))
        if any(re.search(r"[\0-\x08\x0e-\x19]", line) for line in sample):
            raise UnicodeError
        stated = sample and re.fullmatch(r'"?sep=([\t;,| ])"?\s*', sample[0], re.I)
        separator = stated[1] if stated else _separator(ask, sample)
        rest = itertools.chain(sample[bool(stated) :], lines)
        grid = Grid.of(
            _cells(ask, rest, separator, ask.skip + bool(stated)), separator, ask.markers
        )
    if separator in SEPARATORS and separator != ",":
        notes += [f"{SEPARATORS[separator]} between the values"]
    return grid, notes


class Guess(Weighty):
    """A note that the text's encoding was not stated, and may be another."""


@contextlib.contextmanager
def unpacked(ask: Request) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file's content, and the file itself."""
    with ask.path.open("rb") as file, gzip.open(file) as content:
        yield (content if file.peek(2)[:2] == GZIP else file), file  # type: ignore[misc]


@contextlib.contextmanager
def text_of(ask: Request) -> Iterator[tuple[Iterator[str], list[str]]]:
    """The file's lines, and a note on their encoding if it is not UTF-8."""
    _check_size(ask)
    encoding, notes, option = ask.encoding, [], ask.flag("encoding")
    with unpacked(ask) as (content, _):
        if encoding is None:
            encoding, sure = _encoding_of(content.read())
            content.seek(0)
            if encoding != "utf_8":
                note = f"{encoding} text"
                notes += [note if sure else Guess(f"taken as {note} (if not, give {option})")]
        try:
            with io.TextIOWrapper(content, encoding) as text:
                yield itertools.chain([text.readline().removeprefix("\ufeff")], text), notes
        except UnicodeError as error:
            raise Unreadable(
                f"{ask.path} is not text in {ask.encoding or 'UTF-8, UTF-16 or Windows-1252'}. If "
                f"it is text, name its encoding with {option}, or save it as CSV in UTF-8. "
                f"Otherwise give the data as {KNOWN}."
            ) from error


def _encoding_of(content: bytes) -> tuple[str, bool]:
    """The likeliest encoding, and whether the text states it."""
    ranked = from_bytes(content, cp_isolation=_NARROW + _WIDE * (0 in content), threshold=1.0)
    # The ranking is by how much the text is like prose. Valid UTF-8 beyond ASCII is no accident.
    sure = (m for m in ranked if m.encoding == "utf_8" and not content.isascii())
    best = next(sure, ranked.best())
    return ("utf_8", False) if best is None else (best.encoding, best.bom)


def _check_size(ask: Request) -> None:
    """Refuse text that is too large, in one pass that keeps nothing."""
    needed, free, size = 0, memory.room(), ask.path.stat().st_size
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
