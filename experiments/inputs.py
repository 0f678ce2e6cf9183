"""What a user may bring to a study: options, images, and people's mean ratings."""

from __future__ import annotations

import csv
import io
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ibpzoo.system.errors import InputError
from ibpzoo.system.files import existing

from .stimuli import Stimuli


def at_least(least: int, **numbers: int) -> None:
    """Raise ``InputError``, naming the option, if any of the ``numbers`` is below ``least``."""
    for name, number in numbers.items():
        if number < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {number}.")


def one_of(study: str, settings: str, known: Collection[str]) -> None:
    """Raise ``InputError`` unless ``settings`` is among a study's ``known`` settings.

    ``study`` is the study's name, for the message.
    """
    if settings not in known:
        raise InputError(f"{study} has no settings {settings!r}. Choose {' or '.join(known)}.")


def read_arrays(path: Path, layout: str, only: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Read the arrays in an .npz file, by name.

    Args:
        path: the file.
        layout: a sentence on what the file should hold, for the error if it cannot be read.
        only: the names of the arrays to read. If it is empty, all are read.
    """
    try:
        with existing(path).open("rb") as file:
            content = np.load(file, allow_pickle=False)
            names = [name for name in getattr(content, "files", []) if name in only or not only]
            return {name: np.asarray(content[name]) for name in names}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays. {layout}") from error


def read_text(path: Path) -> str:
    """Read a UTF-8 file's text, or raise ``InputError`` if it is in another encoding."""
    try:
        return existing(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error


def read_stimuli(path: Path, ours: Stimuli) -> Stimuli:
    """Replace some of a study's default images, ``ours``, with those in a user's .npz file.

    The file may hold any of the training sets by name, ``test`` and ``test_names``.
    """
    known = [*ours.training, "test", "test_names"]
    layout = f"Save arrays named {', '.join(known)}, or some of those, with numpy.savez."
    arrays = read_arrays(path, layout)
    if not arrays or not set(arrays) <= set(known):
        raise InputError(f"{path} holds {', '.join(arrays) or 'no named array'}. {layout}")
    test_names = arrays.pop("test_names", None)
    images = {**ours.training, "test": ours.test}
    images |= {name: _binary(array, f"{name!r} in {path}") for name, array in arrays.items()}
    if len({array.shape[1:] for array in images.values()}) > 1:
        sizes = ", ".join(
            f"{name} {array.shape[1]} x {array.shape[2]}" for name, array in images.items()
        )
        raise InputError(
            f"The images differ in size: {sizes}. Give them all in {path}, at one size."
        )
    test = images.pop("test")
    names = [f"Test {i + 1}" for i in range(len(test))] if "test" in arrays else ours.names
    names = names if test_names is None else test_names.astype(str).ravel().tolist()
    if not len(test) == len(names) == len({_key(name) for name in names}):
        raise InputError(f"test_names in {path} must be {len(test)} different names, one an image.")
    return Stimuli(images, test, names)


def _binary(images: np.ndarray, where: str) -> np.ndarray:
    """Check (images, height, width) of 0 and 1, or of 0 and 255, and return them as booleans.

    ``where`` names the array in any error.
    """
    if images.ndim != 3 or not images.size or images.dtype.kind not in "biuf":
        raise InputError(
            f"{where} has shape {images.shape} and type {images.dtype}. Give numbers, as "
            "(images, height, width)."
        )
    if not (np.isin(images, (0, 1)).all() or np.isin(images, (0, 255)).all()):
        raise InputError(f"{where} must hold only 0 and 1, with 1 for ink. Threshold it first.")
    return images > 0


def read_ratings(path: Path, shown: Stimuli) -> pd.DataFrame:
    """Read people's mean ratings of a study's test images from a CSV file.

    The result has the columns condition, test and rating. Its names are spelt as in the study's
    stimuli ``shown``, and blank ratings are dropped.
    """
    names = {"condition": list(shown.training), "test": shown.names}
    ratings: dict[tuple[str, ...], float] = {}
    for number, *labels, text in _cells(path, names["condition"]):
        where = f"Line {number} of {path}"
        matched = []
        for (kind, choices), label in zip(names.items(), labels, strict=True):
            matched += [name for name in choices if _key(name) == _key(label)][:1] or [""]
            if not matched[-1]:
                raise InputError(
                    f"{where} has the {kind} {label!r}. Use one of: {', '.join(choices)}."
                )
        if tuple(matched) in ratings:
            raise InputError(f"{where} rates {' / '.join(matched)} again. Give one mean for each.")
        ratings[tuple(matched)] = _number(text, where)
    table = pd.DataFrame(
        [(*pair, rating) for pair, rating in ratings.items()], columns=[*names, "rating"]
    ).dropna()
    if len(table) < 3 or table["rating"].nunique() < 2:
        raise InputError(
            f"A correlation needs three ratings or more, not all equal. Add some to {path}."
        )
    return table


def _cells(path: Path, conditions: list[str]) -> Iterator[tuple[str, str, str, str]]:
    """Yield each rating in a CSV file as its line number, condition, test image and text.

    The table may be long, with the columns condition, test and rating. It may also be wide, with
    the column test and a column for any of the training sets named in ``conditions``.
    """
    layout = (
        "Its first line must name the columns condition, test and rating, or else test and "
        f"{' and '.join(conditions)}, with no title above."
    )
    try:
        text = existing(path).read_text("utf-8-sig")
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a CSV file in UTF-8. Save it as one. {layout}") from error
    header = [_key(name) for name in lines[0][1]] if lines else []
    wide = [name for name in conditions if _key(name) in header]
    needed = ["test", *(map(_key, wide) if wide else ("condition", "rating"))]
    if any(header.count(name) != 1 for name in needed):
        raise InputError(f"Cannot find the ratings in {path}. {layout}")
    for number, cells in lines[1:]:
        if len(cells) != len(header):
            raise InputError(
                f"Line {number} of {path} has {len(cells)} cells, and the first has {len(header)}. "
                "Give every line the same columns, and write decimals with a point."
            )
        row = dict(zip(header, cells, strict=True))
        pairs = [(column, row[_key(column)]) for column in wide] or [
            (row["condition"], row["rating"])
        ]
        for condition, rating in pairs:
            rating_text = rating if delimiter == "," else rating.replace(",", ".")
            yield str(number), condition, row["test"], rating_text


def _number(text: str, where: str) -> float:
    """Parse a rating as a finite number, or as NaN if it is blank or NA.

    ``where`` names its line and file in any error.
    """
    if _key(text) in ("", "na", "nan", "n/a"):
        return math.nan
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{where} has the rating {text!r}. Give a number, with a decimal point.")


def _key(name: str) -> str:
    """A name in lower case and without spaces, hyphens or underscores, for loose matching."""
    return "".join(name.replace("_", " ").replace("-", " ").lower().split())
