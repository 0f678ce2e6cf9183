"""The data for extending hash codes: rows, their classes, and each class's attribute bits."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ibpzoo.system.errors import InputError

from .inputs import read_arrays, read_text

HISTOGRAM, PYRAMID = 128, 2688
"""Of the numbers in one of the data set's files, the first are of the whole image."""

_SEGMENTS = "1111110 0110000 1101101 1111001 0110011 1011011 1011111 1110000 1111111 1111011"


class Corpus(NamedTuple):
    """Labelled rows."""

    name: str
    X: np.ndarray
    y: np.ndarray
    """Each row's line in ``attributes``."""
    attributes: np.ndarray
    """(classes, bits)"""


def digits() -> Corpus:
    """scikit-learn's digits. Their attributes are the lit bars of a seven-segment display."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    bars = np.array([[bar == "1" for bar in digit] for digit in _SEGMENTS.split()])
    return Corpus("scikit-learn's digits", X, y, bars)


def read_corpus(path: Path) -> Corpus:
    """An .npz file, or the folder of Animals with Attributes."""
    layout = (
        "It needs X (rows, columns), y (each row's class, counting from 0) and attributes "
        "(classes, bits) of 0/1."
    )
    arrays = _folder(path) if path.is_dir() else read_arrays(path, layout, ("X", "y", "attributes"))
    if missing := [name for name in ("X", "y", "attributes") if name not in arrays]:
        raise InputError(f"{path} has no array {missing[0]!r}. {layout}")
    X = arrays["X"]
    y = np.squeeze(arrays["y"])
    attributes = arrays["attributes"]
    for name, values in arrays.items():
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise InputError(f"{name} in {path} must hold only finite numbers. {layout}")
    if X.ndim < 2 or not X.size or y.shape != X.shape[:1] or attributes.ndim != 2:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items())
        raise InputError(f"The shapes in {path} do not fit: {shapes}. {layout}")
    if not attributes.size or not np.isin(attributes, (0, 1)).all():
        raise InputError(f"The attributes in {path} must be 0 or 1. Use the binary table.")
    if len(odd := y[~np.isin(y, np.arange(len(attributes)))]):
        raise InputError(
            f"y in {path} holds {odd[0]}, but attributes has lines 0 to {len(attributes) - 1}. "
            f"{layout}"
        )
    return Corpus(path.name, X.reshape(len(X), -1).astype(float), y.astype(int), attributes > 0)


def _folder(root: Path) -> dict[str, np.ndarray]:
    histograms = root / "Features" / "cq-hist"
    listing = root / "classes.txt"
    table = root / "predicate-matrix-binary.txt"
    for needed in histograms, listing, table:
        if not needed.exists():
            raise FileNotFoundError(
                f"There is no {needed}. Give the data set's top folder, which holds classes.txt, "
                f"{table.name} and Features/cq-hist."
            )
    names = [line.split()[-1] for line in read_text(listing).splitlines() if line.strip()]
    lines = [_numbers(line, table) for line in read_text(table).splitlines() if line.strip()]
    if len(lines) != len(names) or len({len(line) for line in lines}) != 1:
        raise InputError(
            f"{table} must have {len(names)} lines of one length, one for each line of "
            f"{listing.name}. Restore both files."
        )
    X = []
    y = []
    for folder in sorted(filter(_visible, histograms.glob("*/"))):
        if folder.name not in names:
            raise InputError(f"{folder} is not a class in {listing.name}. Add it, or remove it.")
        for file in sorted(filter(_visible, folder.glob("*.[tT][xX][tT]"))):
            numbers = read_text(file).split()
            if len(numbers) != PYRAMID:
                raise InputError(
                    f"{file} has {len(numbers):,} numbers, and a colour histogram has "
                    f"{PYRAMID:,}. Restore that file, or remove it."
                )
            X.append(_numbers(" ".join(numbers[:HISTOGRAM]), file))
            y.append(names.index(folder.name))
    if not X:
        raise InputError(f"{histograms} holds no <class>/*.txt. Unpack the features there.")
    return {"X": np.array(X), "y": np.array(y), "attributes": np.array(lines)}


def _visible(path: Path) -> bool:
    return not path.name.startswith(".")


def _numbers(text: str, path: Path) -> list[float]:
    try:
        numbers = [float(word) for word in text.split()]
        if all(map(math.isfinite, numbers)):
            return numbers
    except ValueError:
        pass
    raise InputError(f"{path} must hold only numbers, with spaces between. Restore that file.")
