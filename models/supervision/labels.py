"""What users give to supervise a model, checked: labels or triplets, and base codes."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ibpzoo.inference.supervised.blocks import independent_sets
from ibpzoo.system.errors import InputError


class Code(NamedTuple):
    """A supervised fit's hash code. It is fixed when the fit ends."""

    encoder: dict[str, np.ndarray]
    columns: np.ndarray
    """The state's column behind each new bit."""
    weights: np.ndarray
    """Of the base bits, and then of the new ones."""
    training: np.ndarray
    """The training rows' new bits, by the encoder."""


class Supervision(NamedTuple):
    """What a supervised fit is given besides X, and the code that it ends with."""

    triplets: np.ndarray
    """(triplets, 3): a row, its neighbour, and a row that is not."""
    sets: np.ndarray
    """A number for each row. Rows with the same one share no triplet."""
    base: np.ndarray
    """(rows, bits) of booleans."""
    classes: np.ndarray
    """Each row's class, counting from 0, or -1 if it has no label."""
    names: tuple[str, ...] = ()
    """Each class's label, if that is known."""
    held_out: float | None = None
    """The share of the triplets that the initial code got right, on rows that were left out."""
    code: Code | None = None

    @property
    def known(self) -> np.ndarray:
        """Which rows are in a triplet."""
        return np.bincount(self.triplets.ravel(), minlength=len(self.sets)) > 0


def supervision_of(
    n: int, labels: Any, triplets: Any, base_codes: Any, per_row: int, seed: int
) -> Supervision:
    """Check a fit's arguments for ``n`` rows, and draw the triplets if there are labels."""
    if (labels is None) == (triplets is None):
        fault = "needs" if labels is None else "takes only one of"
        raise InputError(
            f"A supervised model {fault} labels or triplets. Give labels=, one for each row, or "
            "triplets=, each a row, its neighbour and a row that is not its neighbour."
        )
    base = np.zeros((n, 0), bool) if base_codes is None else as_bits("base_codes", base_codes, n)
    if labels is None:
        triplets = as_triplets(triplets, n)
        return Supervision(triplets, independent_sets(triplets, n), base, np.full(n, -1))
    classes, names = _classes(labels, n)
    triplets, guess = _draw_triplets(classes, per_row, np.random.default_rng(seed))
    return Supervision(triplets, independent_sets(triplets, n, guess), base, classes, names)


def as_bits(name: str, codes: Any, n: int | None = None) -> np.ndarray:
    """(rows, bits) of booleans, from 0/1 or ±1."""
    unpack = "If they are packed into integers or bytes, use ibpzoo.unpack(packed, bits) first."
    try:
        values = np.asarray(codes)
        if values.dtype == object:  # as a table with booleans beside integers is
            values = np.array(values.tolist())
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. Give each every bit.") from error
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be numbers with shape (rows, bits), but it has shape {values.shape} and "
            f"type {values.dtype}. {unpack}"
        )
    bits = values == 1
    if values.dtype != bool:
        other = ~bits & (values != (-1 if (values < 0).any() else 0))
        if other.any():
            row, bit = np.unravel_index(other.argmax(), other.shape)
            raise InputError(
                f"{name} must hold only 0 and 1, or only -1 and 1, but row {row}, column {bit} "
                f"holds {values[row, bit]}. {unpack}"
            )
    if n is not None and len(bits) != n:
        raise InputError(f"{name} has {len(bits):,} rows, but X has {n:,}. Give one for each.")
    return bits


def as_triplets(triplets: Any, n: int) -> np.ndarray:
    """(triplets, 3) of the positions of three different rows."""
    layout = "Give the positions of a row, its neighbour and a row that is not, in each line."
    try:
        values = np.asarray(triplets)
    except ValueError as error:
        raise InputError(f"The lines of triplets differ in length. {layout}") from error
    if (
        values.ndim != 2
        or values.shape[1] != 3
        or not values.size
        or values.dtype.kind not in "iuf"
    ):
        raise InputError(
            f"triplets must be whole numbers with shape (1 or more, 3), but it has shape "
            f"{values.shape} and type {values.dtype}. {layout}"
        )
    faults = {
        f"is not three whole numbers. {layout}": values != np.round(values),
        f"is out of range. X has {n:,} rows: count them from 0.": (values < 0) | (values >= n),
        f"repeats a row. {layout}": values == np.roll(values, 1, 1),
    }
    for fault, bad in faults.items():
        if bad.any():
            line = bad.any(1).argmax()
            raise InputError(f"Triplet {line}, {tuple(values[line].tolist())}, {fault}")
    return values.astype(np.int32)


def _classes(labels: Any, n: int) -> tuple[np.ndarray, tuple[str, ...]]:
    if isinstance(labels, str):
        raise TypeError(f"labels must hold a label for each row, as table[{labels!r}] does.")
    values = np.array(labels, object)
    if np.ma.is_masked(labels):
        values[np.ma.getmaskarray(labels)] = None
    if values.shape not in ((n,), (n, 1)):
        raise InputError(
            f"labels has shape {values.shape}, but X has {n:,} rows. Give one label for each row, "
            "with None or NaN where it is unknown. For several labels a row, give triplets."
        )
    values = values.ravel()
    values[[isinstance(label, str) and not label.strip() for label in values]] = None
    classes, names = pd.factorize(values)
    if len(names) < 2:
        held = f"only one class, {names[0]!r}" if len(names) else "no label that is not missing"
        raise InputError(f"labels has {held}. Give rows of two classes or more.")
    if np.bincount(classes[classes >= 0]).max() < 2:
        raise InputError(
            "No two rows have the same label, so no row has a neighbour. Group the labels into "
            "classes, or give triplets."
        )
    if len(names) > 2 and -1 in list(names):
        warnings.warn(
            "The label -1 is taken as a class. If it means unknown, use None or NaN.", stacklevel=4
        )
    return classes, tuple(map(str, names))


def _draw_triplets(
    classes: np.ndarray, per_row: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each row that has a classmate, some of those and some rows of other classes.

    The rows are dealt into three hands, class by class, and a triplet takes a row from each where
    it can. A sweep can then redraw a whole hand at once. Also returns each row's hand.
    """
    order = rng.permutation(np.flatnonzero(classes >= 0))
    order = order[np.argsort(classes[order], kind="stable")]
    sizes, total = np.bincount(classes[order]), len(order)
    # From here on a row is its place in that order, and its hand is that modulo 3.
    own = np.repeat(np.flatnonzero(sizes[classes[order]] > 1), per_row)
    end = np.cumsum(sizes)[classes[order[own]]]
    start = end - sizes[classes[order[own]]]

    def before(place: Any, hand: np.ndarray) -> np.ndarray:
        return (place - hand + 2) // 3

    near = (own + rng.integers(1, 3, len(own))) % 3
    near = np.where(before(end, near) > before(start, near), near, -(own + near) % 3)
    neighbour = near + 3 * rng.integers(before(start, near), before(end, near))
    far = -(own + near) % 3
    inside = before(end, far) - before(start, far)
    choices = before(total, far) - inside
    pick = rng.integers(np.where(choices > 0, choices, total - (end - start)))
    other = np.where(
        choices > 0,
        far + 3 * (pick + inside * (pick >= before(start, far))),
        pick + (end - start) * (pick >= start),
    )
    hands = np.zeros(len(classes), np.int32)
    hands[order] = np.arange(total) % 3
    return order[np.stack([own, neighbour, other], 1)].astype(np.int32), hands
