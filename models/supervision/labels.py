"""What users give to supervise a model, checked: labels or triplets, and base codes."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from ibpzoo.inference.supervised.blocks import independent_sets
from ibpzoo.models.supervision.triplets import from_classes, from_distances, from_tags
from ibpzoo.system.errors import InputError


class Code(NamedTuple):
    """A supervised fit's hash code. It is fixed when the fit ends.

    Attributes:
        encoder: the arrays that turn a row into its new bits.
        columns: the state's column of Z behind each new bit. An update may repeat them.
        weights: the weights of the base bits, and then of the new ones.
        training: the training rows' new bits, as the encoder gives them or, if the length is
            inferred, as the posterior does.
    """

    encoder: dict[str, np.ndarray]
    columns: np.ndarray
    weights: np.ndarray
    training: np.ndarray


class Earlier(NamedTuple):
    """What an update keeps of the fits before it. Its own rows begin with some of theirs.

    Attributes:
        encoders: each earlier fit's encoder.
        weights: the weights of any base bits, and then of those encoders' bits.
        bits: all those bits, for each of the update's rows.
        stored: for each earlier fit, the codes that it gave to its new rows.
        widths: for each old row that was kept, the width of its stored code.
        shares: for each of the update's rows, how many rows it stands for.
        groups: a number for each class. The new bits are the same for classes that share one.
    """

    encoders: tuple[dict[str, np.ndarray], ...]
    weights: np.ndarray
    bits: np.ndarray
    stored: tuple[np.ndarray, ...]
    widths: np.ndarray
    shares: np.ndarray
    groups: np.ndarray

    @property
    def base_width(self) -> int:
        """How many base bits the first fit was given."""
        return len(self.weights) - sum(map(width_of, self.encoders))


class Kept(NamedTuple):
    """Some training rows, for an update of a fit whose data is too large to be saved.

    Attributes:
        rows: their indices in the training data.
        x: their values.
    """

    rows: np.ndarray
    x: np.ndarray


class Supervision(NamedTuple):
    """What a supervised fit is given besides X, and the code that it ends with.

    Attributes:
        triplets: (triplets, 3), each a row, its neighbour, and a row that is not.
        sets: a number for each row. Rows with the same one share no triplet.
        base: (rows, bits) of booleans, the code that the rows have already.
        classes: each row's class, counting from 0, or -1 if it has no label.
        names: each class's label, if that is known.
        held_out: the share of the triplets that the initial code got right, on rows that were left
            out.
        code: the hash code, once the fit has ended.
        by_distance: how many of the triplets, the last ones, follow distances in X.
        points: the points whose distances those triplets follow, until the run has started.
        earlier: in an update, what is kept of the fits before it.
        kept: some training rows, if the data is too large to be saved.
    """

    triplets: np.ndarray
    sets: np.ndarray
    base: np.ndarray
    classes: np.ndarray
    names: tuple[str, ...] = ()
    held_out: float | None = None
    code: Code | None = None
    by_distance: int = 0
    points: np.ndarray | None = None
    earlier: Earlier | None = None
    kept: Kept | None = None

    @property
    def given(self) -> np.ndarray:
        """The triplets that were given, or that follow the labels."""
        return self.triplets[: len(self.triplets) - self.by_distance]

    @property
    def groups(self) -> np.ndarray:
        """For each row, the class or the set of classes that the triplets follow, or -1."""
        return (
            self.classes if self.earlier is None else np.r_[self.earlier.groups, -1][self.classes]
        )

    @property
    def known(self) -> np.ndarray:
        """Which rows are in a triplet."""
        return np.bincount(self.triplets.ravel(), minlength=len(self.sets)) > 0


def width_of(encoder: dict[str, np.ndarray]) -> int:
    """How many bits an encoder gives."""
    return encoder["class_codes"].shape[1] if "class_codes" in encoder else len(encoder["bias"])


def supervision_of(
    n: int, labels: Any, triplets: Any, base_codes: Any, per_row: int, seed: int
) -> Supervision:
    """Check a supervised fit's arguments, and draw the triplets if there are labels.

    Args:
        n: the number of rows of X.
        labels: a label for each row, a 0/1 table of tags, an update's ``Supervision``, or None.
        triplets: (triplets, 3) of row indices, or None. Give either these or labels.
        base_codes: (rows, bits) that the rows have already, or None.
        per_row: how many triplets to draw from the labels for each row.
        seed: the seed for drawing them.
    """
    if isinstance(labels, Supervision):  # an update's, which lacks only its triplets
        drawn, guess = from_classes(labels.groups, per_row, np.random.default_rng(seed))
        return labels._replace(triplets=drawn, sets=independent_sets(drawn, n, guess))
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
    rng = np.random.default_rng(seed)
    tags = as_tags(labels, n)
    if tags is not None:
        triplets, guess = from_tags(tags, per_row, rng)
        if not len(triplets):
            raise InputError(
                "No row shares more tags with one row than with another. Give more rows, or tags "
                "that some rows have and others lack."
            )
        return Supervision(triplets, independent_sets(triplets, n, guess), base, np.full(n, -1))
    classes, names = classes_of(labels, n)
    _check_classes(classes, names)
    triplets, guess = from_classes(classes, per_row, rng)
    return Supervision(triplets, independent_sets(triplets, n, guess), base, classes, names)


def with_neighbourhoods(given: Supervision, x: np.ndarray, share: float, seed: int) -> Supervision:
    """Add triplets that follow the distances between rows to a ``Supervision``.

    Args:
        given: the supervision so far. Only rows that are in its triplets are used.
        x: (rows, dimensions), the points whose distances the new triplets follow.
        share: the share of all the triplets that the new ones are to make up.
        seed: the seed for drawing them.
    """
    count = round(len(given.triplets) * share / (1 - share))
    rng = np.random.default_rng([seed, 2])
    more = from_distances(x, np.flatnonzero(given.known), given.sets, count, rng)
    triplets = np.concatenate([given.triplets, more])
    sets = independent_sets(triplets, len(x), given.sets)
    return given._replace(triplets=triplets, sets=sets, by_distance=len(more), points=x)


def as_tags(labels: Any, n: int) -> np.ndarray | None:
    """The labels as (rows, tags) of booleans, or None unless they have two or more columns.

    A table must have ``n`` rows of 0 and 1, or ``InputError`` is raised. A missing value counts as
    0.
    """
    shape = getattr(labels, "shape", None) or np.array(labels, object).shape
    if len(shape) != 2 or shape[1] < 2:
        return None
    table = pd.DataFrame(labels.toarray() if scipy.sparse.issparse(labels) else labels)
    if len(table) != n or not (table.isin([0, 1]) | table.isna()).all(axis=None):
        raise InputError(
            f"labels has shape {shape}, so it is taken as tags. Those need a line for each of the "
            f"{n:,} rows of X, of only 0 and 1. Otherwise give one label for each row."
        )
    return table.isin([1]).to_numpy()


def as_bits(name: str, codes: Any, n: int | None = None) -> np.ndarray:
    """Check a user's codes of 0/1 or ±1, and return them as (rows, bits) of booleans.

    ``name`` is the argument's name, for errors. ``n`` is how many rows there must be, or None for
    any.
    """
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
    """Check a user's triplets, and return them as (triplets, 3) of int32.

    Each must hold the positions of three different rows out of ``n``, or ``InputError`` is raised.
    """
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
            index = bad.any(1).argmax()
            raise InputError(f"Triplet {index}, {tuple(values[index].tolist())}, {fault}")
    return values.astype(np.int32)


def classes_of(labels: Any, n: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """Number the labels of ``n`` rows: each row's class from 0, and then the classes' names.

    A label that is missing, masked or blank has the class -1.
    """
    if isinstance(labels, str):
        raise TypeError(f"labels must hold a label for each row, as table[{labels!r}] does.")
    values = np.array(labels, object)
    if np.ma.is_masked(labels):
        values[np.ma.getmaskarray(labels)] = None
    if values.shape not in ((n,), (n, 1)):
        raise InputError(
            f"labels has shape {values.shape}, but X has {n:,} rows. Give one label for each row, "
            "with None or NaN where it is unknown. For several labels a row, give a 0/1 table."
        )
    values = values.ravel()
    values[[isinstance(label, str) and not label.strip() for label in values]] = None
    classes, names = pd.factorize(values)
    if len(names) > 2 and -1 in list(names):
        warnings.warn(
            "The label -1 is taken as a class. If it means unknown, use None or NaN.", stacklevel=4
        )
    return classes, tuple(map(str, names))


def _check_classes(classes: np.ndarray, names: tuple[str, ...]) -> None:
    """Raise ``InputError`` unless there are two classes or more, and some two rows share one.

    ``classes`` holds each row's class or -1, and ``names`` holds each class's label.
    """
    if len(names) < 2:
        held = f"only one class, {names[0]!r}" if len(names) else "no label that is not missing"
        raise InputError(f"labels has {held}. Give rows of two classes or more.")
    if np.bincount(classes[classes >= 0]).max() < 2:
        raise InputError(
            "No two rows have the same label, so no row has a neighbour. Group the labels into "
            "classes, or give triplets."
        )
