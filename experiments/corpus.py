"""The data for extending hash codes: rows, their classes, and each class's attribute bits."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ibpzoo.system.errors import InputError

from .inputs import read_arrays, read_text

HISTOGRAM = 128
"""How many numbers, at the start of an Animals with Attributes file, are of the whole image."""

PYRAMID = 2688
"""How many numbers each of the colour histogram files of Animals with Attributes holds."""

_SEGMENTS = "1111110 0110000 1101101 1111001 0110011 1011011 1011111 1110000 1111111 1111011"
"""For each digit from 0 to 9, which bars of a seven-segment display are lit."""


class Corpus(NamedTuple):
    """A data set of labelled rows, with binary attributes for each class.

    Attributes:
        name: what reports call it.
        X: (rows, columns), the data.
        y: each row's class, as an index into ``attributes``.
        attributes: (classes, bits), which attributes each class has.
    """

    name: str
    X: np.ndarray
    y: np.ndarray
    attributes: np.ndarray


def digits() -> Corpus:
    """Load scikit-learn's digits, with the lit bars of a seven-segment display as attributes."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    bars = np.array([[bar == "1" for bar in digit] for digit in _SEGMENTS.split()])
    return Corpus("scikit-learn's digits", X, y, bars)


def read_corpus(path: Path) -> Corpus:
    """Read and check labelled rows from an .npz file, or the folder of Animals with Attributes.

    An .npz file must hold the arrays ``X``, ``y`` and ``attributes``.
    """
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
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The shapes in {path} do not fit: {shapes}. {layout}")
    if not attributes.size or not np.isin(attributes, (0, 1)).all():
        raise InputError(f"The attributes in {path} must be 0 or 1. Use the binary table.")
    if len(unknown := y[~np.isin(y, np.arange(len(attributes)))]):
        raise InputError(
            f"y in {path} holds {unknown[0]}, but attributes has lines 0 to {len(attributes) - 1}. "
            f"{layout}"
        )
    return Corpus(path.name, X.reshape(len(X), -1).astype(float), y.astype(int), attributes > 0)


def _folder(root: Path) -> dict[str, np.ndarray]:
    """Read the top folder of Animals with Attributes into the arrays X, y and attributes.

    X holds each whole image's colour histogram, y its class, and attributes each class's bits.
    """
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
    attribute_rows = [
        _numbers(line, table) for line in read_text(table).splitlines() if line.strip()
    ]
    if len(attribute_rows) != len(names) or len({len(line) for line in attribute_rows}) != 1:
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
    return {"X": np.array(X), "y": np.array(y), "attributes": np.array(attribute_rows)}


def _visible(path: Path) -> bool:
    """Whether a file or folder is not hidden, which means that its name starts with no dot."""
    return not path.name.startswith(".")


def _numbers(text: str, path: Path) -> list[float]:
    """Parse finite numbers with spaces between. ``path`` names the text's file in any error."""
    try:
        numbers = [float(word) for word in text.split()]
        if all(map(math.isfinite, numbers)):
            return numbers
    except ValueError:
        pass
    raise InputError(f"{path} must hold only numbers, with spaces between. Restore that file.")
