"""The cells of a text file or a sheet, before anything is known of its layout.

pandas' readers are not used, as they silently shift a short header onto the columns and pad short
lines.
"""

from __future__ import annotations

import array
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibpzoo.io.reading.cells import QUOTED, Kind, classify, trimmed

BLOCK_CELLS = 2**18
"""Only this many cells are Python objects at once."""

CELL_BYTES, LINE_BYTES = 48, 160
"""What reading a table takes at its peak, besides twice its text."""

Line = tuple[int, list[Any]]
"""A line's number in the file, and its cells: text, or from a sheet also floats."""


@dataclasses.dataclass(frozen=True)
class Grid:
    """Lines of any lengths. The flat arrays hold their cells end to end, then an empty one."""

    numbers: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    filled: np.ndarray
    """How many of each line's cells are not empty."""
    extents: np.ndarray
    """Each line's width, less the empty cells that end it."""
    texts: pa.ChunkedArray
    """As they were written, with any space around them."""
    kinds: np.ndarray
    values: np.ndarray
    separator: str
    """Empty for a sheet, whose lines all run on to the right."""
    quotes_text: bool = False
    """Whether the file quotes its text and not its numbers, so that a bare NA is no text."""

    @classmethod
    def of(
        cls,
        lines: Iterable[Line],
        separator: str = "",
        markers: Sequence[str] = (),
        not_missing: Sequence[str] = (),
    ) -> Grid:
        """Take in lines a block at a time. The last two arguments are those of ``classify``."""
        numbers = array.array("q")
        widths = array.array("q")

        def blocks() -> Iterator[list[Any]]:
            cells: list[Any] = []
            for number, line in lines:
                numbers.append(number)
                widths.append(len(line) or 1)
                cells += line or [""]
                if len(cells) >= BLOCK_CELLS:
                    yield cells
                    cells = []
            yield [*cells, ""]

        texts = []
        kinds = bytearray()
        values = bytearray()
        for cells in blocks():
            written = pa.array(cells if separator else map(_shown, cells), pa.large_string())
            kind, value = classify(trimmed(written), markers, not_missing)
            kind[np.asarray(pc.ends_with(written, QUOTED)) & (kind == Kind.GAP)] = Kind.STATED_GAP
            texts.append(pc.utf8_rtrim(written, QUOTED))
            if not separator:
                stored_as_number = [isinstance(cell, float) for cell in cells]
                kind[stored_as_number & (kind > Kind.NUMBER)] = Kind.NUMBER
            kinds += kind.data
            values += value.data
        flat = np.frombuffer(kinds, np.uint8)
        lengths = np.array(widths, np.int64)
        starts = np.cumsum(lengths) - lengths
        empty = np.flatnonzero(flat[:-1] == Kind.EMPTY)
        line = np.searchsorted(starts, empty, "right") - 1
        # An empty cell is at the end if every cell after it in its line is one too.
        later = np.searchsorted(line, line, "right") - np.arange(len(line))
        ending = line[empty + later == (starts + lengths)[line]]
        filled, extents = (lengths - np.bincount(a, minlength=len(starts)) for a in (line, ending))
        arrays = pa.chunked_array(texts), flat, np.frombuffer(values)
        return cls(np.array(numbers), starts, lengths, filled, extents, *arrays, separator)

    @property
    def noun(self) -> str:
        """What a line is called."""
        return "line" if self.separator else "row"

    def line(self, line: int, width: int | None = None) -> list[str]:
        """A line's text, cut or padded to a width."""
        own = trimmed(
            self.texts.slice(self.starts[line], self.widths[line]).to_pylist()
        ).to_pylist()
        return own if width is None else own[:width] + [""] * (width - len(own))

    def column(self, lines: np.ndarray, column: int) -> list[str]:
        """The trimmed text of one cell in each of some lines, which are in order."""
        return trimmed(self.written(lines, column)).to_pylist()

    def written(self, lines: np.ndarray, column: int) -> list[str]:
        """The same cells as they were written."""
        places = self._places(lines, np.array([column]))[:, 0]
        # Taking from the chunks as one array would join them all first, for every column.
        texts = np.full(len(lines), "", object)
        starts = self._chunk_starts
        chunk_of = np.searchsorted(starts, places, "right") - 1
        order = np.argsort(chunk_of, kind="stable")
        chunks, firsts = np.unique(chunk_of[order], return_index=True)
        for chunk, here in zip(chunks, np.split(order, firsts[1:]), strict=False):
            texts[here] = self.texts.chunk(chunk).take(places[here] - starts[chunk]).to_pylist()
        return texts.tolist()

    @functools.cached_property
    def _chunk_starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.texts.chunks)])

    def take(self, flat: np.ndarray, lines: np.ndarray, width: int) -> np.ndarray:
        """``kinds`` or ``values`` as a rectangle."""
        taken = np.empty((len(lines), width), flat.dtype)
        step = BLOCK_CELLS // width + 1
        for i in range(0, len(lines), step):
            taken[i : i + step] = flat[self._places(lines[i : i + step], np.arange(width))]
        return taken

    def _places(self, lines: np.ndarray, columns: np.ndarray) -> np.ndarray:
        inside = columns < self.widths[lines, None]
        return np.where(inside, self.starts[lines, None] + columns, len(self.kinds) - 1)


def _shown(cell: str | float) -> str:
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")
