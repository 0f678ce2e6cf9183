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
    """Refuse a smaller number."""
    for name, number in numbers.items():
        if number < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {number}.")


def one_of(study: str, settings: str, known: Collection[str]) -> None:
    """Refuse settings that a study does not have."""
    if settings not in known:
        raise InputError(f"{study} has no settings {settings!r}. Choose {' or '.join(known)}.")


def read_arrays(path: Path, layout: str, only: Collection[str] = ()) -> dict[str, np.ndarray]:
    """The arrays in an .npz file, or only some. ``layout`` tells the user what it should hold."""
    try:
        with existing(path).open("rb") as file:
            content = np.load(file, allow_pickle=False)
            names = [name for name in getattr(content, "files", []) if name in only or not only]
            return {name: np.asarray(content[name]) for name in names}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays. {layout}") from error


def read_text(path: Path) -> str:
    """A file's text."""
    try:
        return existing(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error


def read_stimuli(path: Path, ours: Stimuli) -> Stimuli:
    """A study's stimuli, with those that an .npz file has in their place."""
    known = [*ours.training, "test", "test_names"]
    layout = f"Save arrays named {', '.join(known)}, or some of those, with numpy.savez."
    arrays = read_arrays(path, layout)
    if not arrays or not set(arrays) <= set(known):
        raise InputError(f"{path} holds {', '.join(arrays) or 'no named array'}. {layout}")
    given = arrays.pop("test_names", None)
    images = {**ours.training, "test": ours.test}
    images |= {name: _binary(a, f"{name!r} in {path}") for name, a in arrays.items()}
    if len({a.shape[1:] for a in images.values()}) > 1:
        sizes = ", ".join(f"{name} {a.shape[1]} x {a.shape[2]}" for name, a in images.items())
        raise InputError(
            f"The images differ in size: {sizes}. Give them all in {path}, at one size."
        )
    test = images.pop("test")
    names = [f"Test {i + 1}" for i in range(len(test))] if "test" in arrays else ours.names
    names = names if given is None else given.astype(str).ravel().tolist()
    if not len(test) == len(names) == len({_key(name) for name in names}):
        raise InputError(f"test_names in {path} must be {len(test)} different names, one an image.")
    return Stimuli(images, test, names)


def _binary(images: np.ndarray, where: str) -> np.ndarray:
    if images.ndim != 3 or not images.size or images.dtype.kind not in "biuf":
        raise InputError(
            f"{where} has shape {images.shape} and type {images.dtype}. Give numbers, as "
            "(images, height, width)."
        )
    if not (np.isin(images, (0, 1)).all() or np.isin(images, (0, 255)).all()):
        raise InputError(f"{where} must hold only 0 and 1, with 1 for ink. Threshold it first.")
    return images > 0


def read_ratings(path: Path, shown: Stimuli) -> pd.DataFrame:
    """The columns condition, test and rating, with names as the study spells them."""
    names = {"condition": list(shown.training), "test": shown.names}
    ratings: dict[tuple[str, ...], float] = {}
    for number, *labels, text in _cells(path, names["condition"]):
        where = f"Line {number} of {path}"
        found = []
        for (kind, own), label in zip(names.items(), labels, strict=True):
            found += [name for name in own if _key(name) == _key(label)][:1] or [""]
            if not found[-1]:
                raise InputError(f"{where} has the {kind} {label!r}. Use one of: {', '.join(own)}.")
        if tuple(found) in ratings:
            raise InputError(f"{where} rates {' / '.join(found)} again. Give one mean for each.")
        ratings[tuple(found)] = _number(text, where)
    table = pd.DataFrame([(*k, v) for k, v in ratings.items()], columns=[*names, "rating"]).dropna()
    if len(table) < 3 or table["rating"].nunique() < 2:
        raise InputError(
            f"A correlation needs three ratings or more, not all equal. Add some to {path}."
        )
    return table


def _cells(path: Path, conditions: list[str]) -> Iterator[tuple[str, str, str, str]]:
    """Each rating's line number, condition, test image and text, from a long or a wide table."""
    layout = (
        "Its first line must name the columns condition, test and rating, or else test and "
        f"{' and '.join(conditions)}, with no title above."
    )
    try:
        text = existing(path).read_text("utf-8-sig")
        between = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text), delimiter=between, strict=True)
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
        pairs = [(n, row[_key(n)]) for n in wide] or [(row["condition"], row["rating"])]
        for condition, rating in pairs:
            pointed = rating if between == "," else rating.replace(",", ".")
            yield str(number), condition, row["test"], pointed


def _number(text: str, where: str) -> float:
    if _key(text) in ("", "na", "nan", "n/a"):
        return math.nan
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{where} has the rating {text!r}. Give a number, with a decimal point.")


def _key(name: str) -> str:
    return "".join(name.replace("_", " ").replace("-", " ").lower().split())
