"""What a reader is asked for, what it gives back, and how it refuses."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.data.observations import listed, printable
from ibpzoo.system.errors import InputError
from ibpzoo.system.memory import TooLarge

KNOWN = (
    "CSV or TSV (or .gz), .xlsx, .xls, .mat, .parquet, .dta, .sav, .arff, .mtx, .npy, .npz, a TIFF "
    "or GIF of many frames, or a folder of images"
)


class Unreadable(InputError):
    """A file that could not be read, or could be read in two ways."""


class Weighty(str):
    """A note on something that may change the results, which ``ibpzoo.read`` gives as a warning."""


class SetAside(Weighty):
    """A note on a part of the file that is not in the data, which the fit's summary repeats."""


class Reading(NamedTuple):
    """The data, and each choice made in reading it."""

    data: Any
    """An array if nothing is named and it is dense, or else a DataFrame or a DataArray."""
    notes: list[str]
    labels: np.ndarray | None = None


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
    categories: bool = False

    command: bool = False
    """Whether the options were flags. Those count from 1, and Python's from 0."""
    known: Sequence[str] = ()
    """The names of the columns of the fit that the rows are for."""
    only_known: bool = False
    """Whether to set aside any others."""
    numbered: bool = True
    """Whether a first line that counts off might number the columns."""

    def __post_init__(self) -> None:
        def whole(value: Any, least: int) -> bool:
            return isinstance(value, numbers.Integral) and int(value) >= least

        sizes = (1,) if self.shape is None else self.shape
        cut = 0 if self.threshold is None else self.threshold
        rules = {
            "skip": (whole(self.skip, 0), "a number of lines, 0 or more"),
            "header": (self.header in (None, True, False), "True, False or None"),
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
        """``missing``, as text in lower case."""
        return tuple(str(marker).strip().lower() for marker in self.missing)

    def flag(self, name: str, *value: Any) -> str:
        """An option, as this user would write it."""
        if not self.command:
            return f"{name}={repr(value[0]) if value else ''}"
        if value and isinstance(value[0], bool):
            return f"--{'' if value[0] else 'no-'}{name}"
        return " ".join([f"--{name}", *map(str, value)])

    def number(self, position: int) -> int:
        """A position, as this user counts."""
        return int(position) + self.command

    def refuse(self, kind: str, *options: str) -> None:
        """Refuse options that mean nothing for this kind of file."""
        for name in options:
            if getattr(self, name) != getattr(Request, name):
                raise Unreadable(f"{self.flag(name)} is not for {kind}, such as {self.path}.")

    def find(self, option: str, choice: Any, names: Sequence[str], what: str = "column") -> int:
        """The position that a name or a number stands for. A name may be "" for none."""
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
        """Turn whatever a library raises on a damaged file into one message."""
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
    try:
        "".encode("utf-8" if name is None else name)
    except (LookupError, TypeError):
        return False
    return True
