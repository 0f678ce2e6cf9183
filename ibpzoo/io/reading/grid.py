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

CELL_BYTES = 48
"""The bytes for each cell that reading a table takes at its peak, besides twice its text."""

LINE_BYTES = 160
"""The bytes for each line that reading a table takes at its peak, besides those for its cells."""

Line = tuple[int, list[Any]]
"""A line's number in the file, and its cells: text, or from a sheet also floats."""


@dataclasses.dataclass(frozen=True)
class Grid:
    """The cells of a text file or a sheet, in lines of any lengths.

    The flat arrays ``texts``, ``kinds`` and ``values`` hold the cells end to end, and then one
    empty cell. Methods take a line by its position in the grid, and not by its number in the file.
    """

    numbers: np.ndarray
    """Each line's number in the file, counting from 1."""
    starts: np.ndarray
    """Where each line's first cell lies in the flat arrays."""
    widths: np.ndarray
    """How many cells each line has, empty ones included."""
    filled: np.ndarray
    """How many of each line's cells are not empty."""
    extents: np.ndarray
    """Each line's width, less the empty cells that end it."""
    texts: pa.ChunkedArray
    """Each cell's text as it was written, with any space around it."""
    kinds: np.ndarray
    """Each cell's ``Kind``."""
    values: np.ndarray
    """Each cell as a number, or NaN."""
    separator: str
    """What lies between a line's cells. Empty for a sheet, whose lines all run on to the right."""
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
        """Build a grid from lines of cells, classifying the cells a block at a time.

        Args:
            lines: each line's number in the file, and its cells.
            separator: a text file's separator, or "" for a sheet, whose cells may be floats.
            markers: more words for a missing value, in lower case.
            not_missing: words that are text, although they would usually mean a missing value.
        """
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
        filled, extents = (
            lengths - np.bincount(cell_lines, minlength=len(starts))
            for cell_lines in (line, ending)
        )
        arrays = pa.chunked_array(texts), flat, np.frombuffer(values)
        return cls(np.array(numbers), starts, lengths, filled, extents, *arrays, separator)

    @property
    def noun(self) -> str:
        """What messages call a line of this grid: "line" in a text file, and "row" in a sheet."""
        return "line" if self.separator else "row"

    def line(self, line: int, width: int | None = None) -> list[str]:
        """The trimmed text of one line's cells, cut or padded to ``width`` if that is given."""
        cells = trimmed(
            self.texts.slice(self.starts[line], self.widths[line]).to_pylist()
        ).to_pylist()
        return cells if width is None else cells[:width] + [""] * (width - len(cells))

    def column(self, lines: np.ndarray, column: int) -> list[str]:
        """The trimmed text of one column's cell in each of some lines, which are in order."""
        return trimmed(self.written(lines, column)).to_pylist()

    def written(self, lines: np.ndarray, column: int) -> list[str]:
        """The untrimmed text of one column's cell in each of some lines. A short line gives ""."""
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
        """Where each chunk of ``texts`` starts among all the cells, and where the last ends."""
        return np.cumsum([0, *map(len, self.texts.chunks)])

    def take(self, flat: np.ndarray, lines: np.ndarray, width: int) -> np.ndarray:
        """Gather the first ``width`` cells of some lines as a (lines, width) array.

        ``flat`` is the grid's ``kinds`` or its ``values``. Short lines are padded with empty cells.
        """
        taken = np.empty((len(lines), width), flat.dtype)
        step = BLOCK_CELLS // width + 1
        for i in range(0, len(lines), step):
            taken[i : i + step] = flat[self._places(lines[i : i + step], np.arange(width))]
        return taken

    def _places(self, lines: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The position in the flat arrays of each cell of some lines and columns, (lines, columns).

        A cell beyond the end of its line gets the position of the final, empty cell.
        """
        inside = columns < self.widths[lines, None]
        return np.where(inside, self.starts[lines, None] + columns, len(self.kinds) - 1)


def _shown(cell: str | float) -> str:
    """A sheet's cell as text, with no ".0" after a whole number."""
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")
