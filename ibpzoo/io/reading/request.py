"""What a reader is asked for, what it gives back, and how it refuses."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import json
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.data.observations import listed, printable
from ibpzoo.io.reading.cells import classify, trimmed
from ibpzoo.system.errors import InputError
from ibpzoo.system.memory import TooLarge

KNOWN = (
    "CSV or TSV (or .gz), Excel, Parquet, Arrow, SPSS, Stata, SAS, ARFF, MATLAB, NumPy, Matrix "
    "Market, 10x Genomics or AnnData, sound, EDF, WFDB, a film, a TIFF or GIF of many frames, or a "
    "folder of images"
)

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
NO_SEPARATOR = "none"

REMEMBERED = (
    *("variable", "separator", "decimal", "encoding", "missing", "not_missing", "categories"),
    *("transpose", "threshold", "invert", "shape"),
)
"""The options that a fit applies to new rows too. Its ``Layout`` has the dropped columns."""


class Unreadable(InputError):
    """A file that could not be read, or could be read in two ways."""


class Weighty(str):
    """A note on something that may change the results, which ``ibpzoo.read`` gives as a warning."""


class SetAside(Weighty):
    """A note on a part of the file that is not in the data, which the fit's summary repeats."""

    @property
    def unquoted(self) -> str:
        """The note without the text that it quotes in brackets, which a fit must not keep."""
        return re.sub(r""" \((['"]).*\1\)""", "", self)


class Layout(NamedTuple):
    """How a table's columns were read, so that new rows are read in the same way.

    A column is given by its name or, if it has none, by its position.

    Attributes:
        width: how many columns the file had. Positions hold only in a file of that width.
        aside: the columns that were not data.
        levels: those that were categories.
        ticks: those that were tick boxes.
    """

    width: int = 0
    aside: tuple[str | int, ...] = ()
    levels: tuple[str | int, ...] = ()
    ticks: tuple[str | int, ...] = ()

    @staticmethod
    def keys(names: Sequence[str], positions: Iterable[int]) -> tuple[str | int, ...]:
        """The keys by which a layout lists some columns: their names, or else their positions.

        ``names`` has every column's name, with "" for none.
        """
        return tuple(names[j] or int(j) for j in positions)

    def lists(self, columns: tuple[str | int, ...], names: Sequence[str], j: int) -> bool:
        """Whether column ``j`` of a file is among ``columns``, one of this layout's lists.

        ``names`` has the names of all that file's columns. One with no name is matched by its
        position, and only if the file has this layout's width.
        """
        return names[j] in columns if names[j] else len(names) == self.width and j in columns


class Reading(NamedTuple):
    """The data that was read from a file, and each choice made in reading it."""

    data: Any
    """An array if nothing is named and it is dense, or else a DataFrame or a DataArray."""
    notes: list[str]
    """A phrase for each choice, to show to the user. Those that are ``Weighty`` are warnings."""
    labels: np.ndarray | None = None
    """Each row's class, if labels were asked for."""
    layout: Layout = Layout()
    source: Any = None
    """The ``table.Source`` of the data, if its cells are still those of a table in the file."""

    @property
    def set_aside(self) -> str:
        """A line of text for each part of the file that was left out, quoting no cell."""
        return "\n".join(note.unquoted for note in self.notes if isinstance(note, SetAside))

    def remembered(self, ask: Request) -> dict[str, Any]:
        """What a fit keeps so as to read new rows in the same way, as values that JSON can hold.

        That is the columns' layout, and each option in ``REMEMBERED`` that ``ask`` changes.
        """
        usual = Request(ask.path)
        names = (name for name in REMEMBERED if getattr(ask, name) != getattr(usual, name))
        options = {name: np.array(getattr(ask, name), object).tolist() for name in names}
        return json.loads(json.dumps(options | {"layout": self.layout._asdict()}, default=float))


@dataclasses.dataclass(frozen=True)
class Request:
    """A path, and the options of ``ibpzoo.read``."""

    path: Path
    variable: str | None = None
    sheet: str | int | None = None
    header: bool | None = None
    skip: int = 0
    decimal: str | None = None
    labels: str | int | None = None
    drop: Sequence[str | int] = ()
    transpose: bool = False
    threshold: float | None = None
    invert: bool = False
    shape: Sequence[int] | None = None
    encoding: str | None = None
    missing: Sequence[str | float] = ()
    categories: bool | None = None
    separator: str | None = None
    not_missing: Sequence[str] = ()
    keep: Sequence[str | int] = ()

    command: bool = False
    """Whether the options were flags. Those count from 1, and Python's from 0."""
    known: Sequence[str] = ()
    """The names of the columns of the fit that the rows are for."""
    layout: Layout = Layout()  # noqa: RUF009 (it is immutable)
    """How that fit's own file was read."""
    inherited: Sequence[str] = ()
    """The options that come from that fit. They are passed over where they mean nothing."""
    numbered: bool = True
    """Whether a first line that counts off might number the columns."""

    def __post_init__(self) -> None:
        """Check the options, and raise ``InputError`` for the first whose value is not allowed."""

        def whole(value: Any, least: int) -> bool:
            return isinstance(value, numbers.Integral) and int(value) >= least

        sizes = (1,) if self.shape is None else self.shape
        cut = 0 if self.threshold is None else self.threshold
        rules = {
            "skip": (whole(self.skip, 0), "a number of lines, 0 or more"),
            "header": (self.header in (None, True, False), "True, False or None"),
            "separator": (
                self.separator in (None, NO_SEPARATOR, *SEPARATORS),
                f"a comma, a semicolon, a tab, a bar, a space or {NO_SEPARATOR!r}",
            ),
            "not_missing": (
                all(isinstance(word, str) for word in self.not_missing),
                "words, such as NA",
            ),
            "decimal": (self.decimal in (None, ".", ","), "'.' or ','"),
            "threshold": (isinstance(cut, numbers.Real) and math.isfinite(cut), "a number"),
            "encoding": (_is_encoding(self.encoding), "an encoding of text, such as 'cp1251'"),
            "missing": (
                all(isinstance(marker, str | numbers.Real) for marker in self.missing),
                "words or numbers, such as -99",
            ),
            "shape": (
                1 <= len(sizes) <= 3 and all(whole(size, 1) for size in sizes),
                "a height and a width, and then any number of channels",
            ),
        }
        for name, (sound, rule) in rules.items():
            if not sound:
                raise InputError(f"{self.flag(name)} must be {rule}, not {getattr(self, name)!r}.")

    @property
    def markers(self) -> tuple[str, ...]:
        """The user's markers of a missing value, the option ``missing``, as text in lower case."""
        return tuple(str(marker).strip().lower() for marker in self.missing)

    def is_marked(self, texts: Iterable[str], values: np.ndarray | None = None) -> np.ndarray:
        """Mark the cells that the option ``missing`` lists, by their text or their numeric value.

        ``values`` has the same cells as numbers, or is None to go by their text alone.
        """
        markers = self.markers
        marked = np.array([text.lower() in markers for text in texts], bool)
        if values is not None and values.dtype.kind in "iuf":
            marked |= np.isin(values, classify(trimmed(markers))[1])
        return marked

    def dropped(self, names: Sequence[str], what: str = "column") -> list[int]:
        """The positions of the columns in ``drop``, and of any that the fit's own file left out.

        ``names`` has every column's name. ``what`` is an error's word for one, such as "channel".
        """
        earlier = [j for j in range(len(names)) if self.layout.lists(self.layout.aside, names, j)]
        return [*(self.find("drop", choice, names, what) for choice in self.drop), *earlier]

    def library(self, module: str, kind: str, extra: str) -> Any:
        """Import the optional module that reads a rarer kind of file, or say how to install it.

        Args:
            module: its name, for both ``import`` and pip.
            kind: what the error calls the file, such as "a film".
            extra: the extra of ibpzoo that installs the module.
        """
        try:
            return importlib.import_module(module)
        except ImportError as error:
            raise Unreadable(
                f"{self.path} is {kind}. To read it, run: pip install {module}. The extra "
                f"{extra!r} of ibpzoo installs that too."
            ) from error

    def flag(self, name: str, *value: Any) -> str:
        """Spell an option for a message as this user would write it: ``--skip 2`` or ``skip=2``.

        ``value`` is the value to show with it, if any.
        """
        if not self.command:
            return f"{name}={repr(value[0]) if value else ''}"
        name = name.replace("_", "-")
        if value and isinstance(value[0], bool):
            return f"--{'' if value[0] else 'no-'}{name}"
        return " ".join([f"--{name}", *map(str, value)])

    def number(self, position: int) -> int:
        """A position from 0 as this user counts it: from 1 in the command, and from 0 in Python."""
        return int(position) + self.command

    def refuse(self, kind: str, *options: str) -> None:
        """Raise ``Unreadable`` if the user set any of these options, which this file cannot use.

        ``kind`` is what the error calls the file, such as "a film". Options that were inherited
        from a fit are passed over.
        """
        for name in options:
            if getattr(self, name) != getattr(Request, name) and name not in self.inherited:
                raise Unreadable(f"{self.flag(name)} is not for {kind}, such as {self.path}.")

    def find(self, option: str, choice: Any, names: Sequence[str], what: str = "column") -> int:
        """The position, from 0, of the column, sheet or channel that a user's name or number means.

        A name is matched exactly, and then without case or outer space. No match, or two, is
        refused.

        Args:
            option: the option that gave the choice, for the error to name.
            choice: a name, or a number as this user counts.
            names: the names to choose among, with "" for one that has none.
            what: the error's word for one of them.
        """
        text = isinstance(choice, str)
        for same in (str, lambda name: name.strip().casefold()) if text and choice else ():
            places = [i for i, name in enumerate(names) if same(name) == same(choice)]
            if len(places) == 1:
                return places[0]
            if places:
                raise Unreadable(
                    f"{self.path} has two {what}s named {choice!r}. Rename one, or give its number."
                )
        if text and self.command and choice.isdecimal() and 1 <= int(choice) <= len(names):
            return int(choice) - 1
        if isinstance(choice, numbers.Integral) and -len(names) <= int(choice) < len(names):
            return int(choice) % len(names)
        named = f"a name ({listed(names)}), or " * any(names)
        raise Unreadable(
            f"{self.path} has no {what} {choice!r}. Give {self.flag(option)} {named}a number from "
            f"{self.number(0)} to {self.number(len(names) - 1)}."
        )

    @contextlib.contextmanager
    def opening(self, kind: str) -> Iterator[None]:
        """Turn whatever a library raises on a damaged file, within the block, into ``Unreadable``.

        ``kind`` is what the file was being read as, such as "a MATLAB file".
        """
        try:
            yield
        except (Unreadable, TooLarge, PermissionError):
            raise
        except Exception as error:
            cause = printable(str(error).partition("\n")[0][:100] or type(error).__name__)
            raise Unreadable(
                f"Cannot read {self.path} as {kind}: it is damaged, cut short or of another kind "
                f"({cause}). Save or copy it again."
            ) from error


def _is_encoding(name: Any) -> bool:
    """Whether a value names a text encoding that Python knows, or is None."""
    try:
        "".encode("utf-8" if name is None else name)
    except (LookupError, TypeError):
        return False
    return True
