"""How the features of ``Counts`` are laid out: as whole spectra, or by their main columns."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.data.mutation_types import classes_of
from ibpzoo.data.observations import Axes

MOST_GROUPS = 20
"""Columns are grouped by their names only if that gives at most this many groups."""

MOST_NAMED = 40
"""A feature over more named columns than this, with no groups, is shown by its main ones."""

GROUP_COLOURS = "#03bcee", "#222222", "#e32926", "#999999", "#a1ce63", "#ebb0b0"
"""The colours that cancer genomics gives the six substitutions. Other groups take them in turn."""

FEATURE_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f"),
    *("#bcbd22", "#17becf", "#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94"),
    *("#f7b6d2", "#c7c7c7", "#dbdb8d", "#9edae5", "#393b79", "#637939", "#8c6d31", "#7b4173"),
)
"""The colours of the features in stacked bars. They repeat if there are more features."""

_PREFIX = re.compile(r"([^:_=/|]+)[:_=/|].*")


class Group(NamedTuple):
    """Some columns that belong together: their name, their colour, and their positions in X."""

    name: str
    colour: str
    columns: np.ndarray


def groups_of(axes: Axes) -> list[Group] | None:
    """The groups in which to draw a whole spectrum, or None if its main columns are to be listed.

    Groups come from types of mutation, from the first level of a MultiIndex, or from the part of
    each name before a colon or the like. Columns that have none make one group, with no name.
    """
    index = axes.index(axes.dims[1])
    labels = [] if index is None else [*map(str, index)]
    matches = [_PREFIX.fullmatch(label) for label in labels]
    names = classes_of(labels)
    if isinstance(index, pd.MultiIndex):
        names = [*map(str, index.get_level_values(0))]
    elif names is None and labels and all(matches):
        names = [match[1] for match in matches if match]
    numbers, distinct = pd.factorize(np.array(names or [], str))
    if 1 < len(distinct) <= min(MOST_GROUPS, len(labels) // 2):
        colours = GROUP_COLOURS * MOST_GROUPS
        return [
            Group(str(name), colours[i], np.flatnonzero(numbers == i))
            for i, name in enumerate(distinct)
        ]
    is_numbered = index is None or pd.Index(index).dtype.kind in "iuf"
    if is_numbered or len(labels) <= MOST_NAMED:
        return [Group("", "#b2182b", np.arange(axes.shape[1]))]
    return None


def main_columns(findings: CountFindings, k: int, most: int) -> np.ndarray:
    """The columns that best tell feature k from the data as a whole, most telling first.

    They are those that add most to its Kullback-Leibler divergence from the mean profile. Ranking
    by share alone would list the same common words, or genes, for every feature.
    """
    found = findings.found
    weights = found.amplitudes.sum(1, keepdims=True).clip(1e-12)
    usual = (found.amplitudes / weights).mean(0) @ found.features
    values = found.features[k].clip(1e-30)
    telling = values * np.log(values / usual.clip(1e-30)) if len(findings.in_use) > 1 else values
    order = np.argsort(-telling, kind="stable")[:most]
    return order[telling[order] >= telling.max() / 50]


def stacked_shares(findings: CountFindings, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose up to ``most`` rows for stacked bars, sorted by their largest feature and its share.

    Returns:
        The rows' positions, and (rows, features in use) of each feature's share of their counts.
    """
    amplitudes = findings.found.amplitudes[:, findings.in_use]
    shares = amplitudes / amplitudes.sum(1, keepdims=True).clip(1e-12)
    order = np.lexsort((-shares.max(1), shares.argmax(1)))
    rows = order[np.unique(np.linspace(0, len(order) - 1, most).round().astype(int))]
    return rows, shares[rows]


def colour_of(place: int) -> str:
    """The colour of the feature at this place in stacked bars."""
    return FEATURE_COLOURS[place % len(FEATURE_COLOURS)]
