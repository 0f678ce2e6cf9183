"""Which kind each column is, and its levels or knots, from how often it holds each value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ibpzoo.models.columns.column import Column, Level
from ibpzoo.system.errors import InputError

FEW = 12
"""A column of numbers with up to this many different values may be ordinal."""

SCALE = 20
"""A column of whole numbers that lie within this of each other may be ordinal."""

MOST_INFERRED = 60
"""A text column with more different values than this is taken as free text."""

MOST_LEVELS = 200
"""No column may have more levels than this."""

TIED = 0.05
"""A number that fills this share of a column's cells stands for an interval of latent values."""

MOST_TIES = 3
"""At most this many of a column's numbers are given an interval for being so common."""

MOST_QUANTILES = 8
"""At most this many knots lie at quantiles. With the ties and the ends, that makes up to 16."""

_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_ID = re.compile(r"(?i:(.*[ _.])?id|index|row|unnamed: 0)|.*[a-z]I[Dd]")


class Census(NamedTuple):
    """How often a column holds each of its values.

    Attributes:
        name: the column's name.
        form: "number", "text", "ordered" for text in a given order, or "other", such as dates.
        values: the different values, in order.
        counts: how many cells hold each value.
        distinct: how many different values there are. There may be more than are listed.
    """

    name: str | int
    form: str
    values: list[Level]
    counts: list[float]
    distinct: int


def reason_to_set_aside(census: Census) -> str | None:
    """Why a column of unstated kind should be left out, such as "looks like ids", or else None.

    It raises ``InputError`` if the column seems to be measurements with a stray word among them.
    """
    rows = sum(census.counts)
    unique = census.distinct == sum(census.counts)
    if census.form == "other":
        return "holds neither numbers nor text"
    if not rows:
        return "has no values"
    words = {
        value: count
        for value, count in zip(census.values, census.counts, strict=True)
        if isinstance(value, str)
    }
    words = {word: count for word, count in words.items() if not _NUMBER.fullmatch(word)}
    # Codes recur. Measurements with a stray word among them seldom do.
    measured = len(census.values) - len(words) > max(FEW, min(MOST_INFERRED, rows / 10))
    if census.form == "text" and words and measured and sum(words.values()) < rows / 2:
        raise InputError(
            f"Column {census.name!r} holds {next(iter(words))!r} among numbers. Write a number "
            "there, or NaN if it is missing, or give the column's kind to Mixed(columns=...)."
        )
    if census.form == "text" and census.distinct > min(MOST_INFERRED, max(rows / 2, FEW)):
        return "looks like free text or ids"
    if (
        census.form == "number"
        and unique
        and rows > SCALE
        and not (np.array(census.values) % 1).any()
    ):
        span = np.ptp(np.array(census.values, float))
        return "looks like ids" if span < rows or _ID.fullmatch(str(census.name)) else None
    return None


def kind_of(census: Census) -> str:
    """Infer a column's kind, such as "ordinal" or "count", from how often it holds each value."""
    if census.form != "number":
        return (
            "ordinal"
            if census.form == "ordered"
            else "categorical"
            if census.distinct > 2
            else "binary"
        )
    values = np.array(census.values, float)
    rows = sum(census.counts)
    whole = not (values % 1).any()
    few = census.distinct <= min(FEW, rows / 5)
    if census.distinct <= 2:
        return "binary"
    # A scale ends where its answers do, but counts thin out.
    thin = census.counts[-1] < rows * (
        0.02 if values[0] == 0 and values[-1] > 4 else 0.005 * (not few)
    )
    if whole and values[0] >= 0 and (thin or not (few or np.ptp(values) <= SCALE)):
        return "count"
    if few or (whole and np.ptp(values) <= SCALE):
        return "ordinal"
    return "positive" if values[0] >= 0 else "real"


def column_for(census: Census, kind: str | Sequence[Level]) -> Column:
    """Build a ``Column``, with its levels or knots, from the counts of its values.

    ``kind`` is one of ``KINDS``, or else the levels of an ordinal column in order. It raises
    ``InputError`` if the values do not suit that kind.
    """
    name = census.name
    intro = f"Column {census.name!r} is to be {kind}"
    if kind in ("real", "positive", "count"):
        if census.form == "other" or any(isinstance(value, str) for value in census.values):
            words = [value for value in census.values if isinstance(value, str)]
            word = (
                repr(min(words, key=lambda text: bool(_NUMBER.fullmatch(text))))
                if words
                else "dates"
            )
            raise InputError(f"{intro}, but it holds {word}. Give numbers, or another kind.")
        return _numeric(census, str(kind))
    if kind == "ordinal" and census.form == "text" and census.distinct > 2:
        raise InputError(
            f"{intro}, but text has no order. Give its levels in order in place of the kind, as in "
            f"columns={{{name!r}: {census.values[:6]}}}, or make it an ordered pandas categorical."
        )
    counts = dict(zip(census.values, census.counts, strict=True))
    levels = tuple(census.values if isinstance(kind, str) else kind)
    if unknown := [value for value in census.values if counts[value] and value not in levels]:
        raise InputError(
            f"Column {name!r} holds {unknown[0]!r}, which is not among its levels, {list(levels)}. "
            "Add it to them, or make it a missing value."
        )
    most = 2 if kind == "binary" else MOST_LEVELS
    if not 0 < max(len(levels), census.distinct) <= most:
        raise InputError(
            f"{intro}, so it needs from 1 to {most} different values, but it has "
            f"{max(len(levels), census.distinct):,}. Give another kind, or leave it out."
        )
    shares = np.array([counts.get(level, 0) + 0.5 for level in levels])
    shares /= shares.sum()
    if kind == "categorical" and len(levels) > 1:
        return Column(name, "categorical", levels, scores=tuple(ndtri(shares).tolist()))
    scores = tuple(ndtri(shares.cumsum()[:-1]).tolist())
    return Column(
        name, "binary" if kind in ("binary", "categorical") else "ordinal", levels, (), scores
    )


def usual_column(name: str | int, kind: str | Sequence[Level]) -> Column:
    """A ``Column`` with default levels or knots, for simulating when there is no data.

    ``kind`` is one of ``KINDS``, or else the levels of an ordinal column in order.
    """
    if kind in ("real", "positive", "count"):
        knots = {"real": (-1.0, 1.0), "positive": (np.exp(-1), np.exp(1)), "count": (1.0, 7.0)}[
            str(kind)
        ]
        return Column(name, str(kind), (), tuple(map(float, knots)), (-1.0, 1.0))
    levels = (
        [*range({"binary": 2, "categorical": 3}.get(kind, 5))] if isinstance(kind, str) else kind
    )
    return column_for(Census(name, "ordered", [*levels], [1] * len(levels), len(levels)), kind)


def _numeric(census: Census, kind: str) -> Column:
    """Build a real, positive or count ``Column`` from the counts of its values.

    Its knots lie at the ends, at the commonest values and at some quantiles of the others.
    """
    order = np.argsort(np.array(census.values, float))
    values, counts = (np.array(listed, float)[order] for listed in (census.values, census.counts))
    if not counts.sum():
        return usual_column(census.name, kind)
    bad = ((values < 0) & (kind != "real")) | ((values % 1 > 0) & (kind == "count"))
    if bad.any():
        raise InputError(
            f"Column {census.name!r} is to be {kind}, but it holds {values[bad][0]:g}. Mend "
            "that cell, or give the kind 'real'."
        )
    rows = counts.sum()
    zero = (values == 0) & (kind != "real")
    tied = (counts >= max(TIED * rows, 5)) & ~zero
    tied[np.argsort(-counts * tied, kind="stable")[MOST_TIES:]] = False
    knots = set(values[tied])
    if (rest := ~tied & ~zero).any():
        below = counts[rest].cumsum() / counts[rest].sum()
        number = int(min(MOST_QUANTILES, np.sqrt(counts[rest].sum()) / 3))
        wanted = ndtr(1.6 * ndtri((np.arange(number) + 1) / (number + 1)))
        knots |= {values[rest][0], values[rest][-1], *values[rest][np.searchsorted(below, wanted)]}
    shift = (
        float(values[~zero].min(initial=values.max() or 1))
        if kind == "positive" and zero.any()
        else 0.0
    )
    if kind == "count":
        knots |= {*(values[tied] + 1), values[-1] + 1, *[1.0] * int(zero.any())}
    all_knots = sorted([*knots, *values[tied & (kind != "count")], *[0.0] * (shift > 0)])
    # The end segments carry on beyond the data, so each needs a width.
    step = float(np.ptp(values)) / 4 or abs(all_knots[0]) / 4 or 1.0
    if len(all_knots) < 2 or all_knots[-1] == all_knots[-2]:
        all_knots.append(all_knots[-1] + (1.0 if kind == "count" else step))
    if all_knots[0] == all_knots[1]:
        all_knots.insert(0, all_knots[0] - step if kind == "real" else all_knots[0] / 2)
    at = np.array(all_knots)
    total = np.r_[0, counts.cumsum()]
    under, through = (total[np.searchsorted(values, at, side)] for side in ("left", "right"))
    second = at == np.r_[np.nan, at[:-1]]
    first = at == np.r_[at[1:], np.nan]
    under = np.where(
        second | (at == 0) & (shift > 0),
        through,
        np.where(first | (kind == "count"), under, (under + through) / 2),
    )
    scores = ndtri((under + (np.arange(len(at)) + 1) / 4) / (rows + (len(at) + 1) / 4))
    whole = not (values % 1).any()
    return Column(census.name, kind, (), tuple(at.tolist()), tuple(scores.tolist()), shift, whole)
