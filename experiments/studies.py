"""The three studies of Austerweil and Griffiths (2010): their models, and what each should show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

import ibpzoo as ibp

from . import stimuli
from .stimuli import BASE, OTHER, Stimuli

Claims = Iterator[tuple[str, bool]]
"""Statements from the paper's text, and whether each holds."""


class Study(NamedTuple):
    """A study. Its ``claims`` get the scores, as test images by conditions, and the fits."""

    stimuli: Callable[[int], Stimuli]
    models: Mapping[str, Any]
    """By the name of their settings."""
    power: float
    """The power to which figures raise the probabilities."""
    claims: Callable[[pd.DataFrame, Mapping[str, ibp.Fit]], Claims]
    rated: bool = True
    """Whether people rated its test images one by one."""


ANGLES = (0, 15, 30, 45)
FACTORS = (3 / 8, 3 / 7, 3 / 5, 5 / 7, 1, 7 / 5, 11 / 7, 5 / 3, 11 / 5, 7 / 3, 11 / 3)

HIGH = 13.9
"""A score is high within this many nats of Seen Both: half its height, at the power 0.05."""


def _base_pairs(scores: pd.DataFrame, fits: Mapping[str, ibp.Fit]) -> Claims:
    base, other = (scores["scenes"][scores.index.str.startswith(kind)] for kind in (BASE, OTHER))
    if len(base) and len(other):
        margin = base.min() - other.max()
        yield f"Every base pair scores above every non-base pair ({margin:+.1f} nats)", margin > 0


def _one_or_two(scores: pd.DataFrame, fits: Mapping[str, ibp.Fit]) -> Claims:
    yield "The unitized set gives one feature", fits["unitized"].n_features == 1
    yield "The separate set gives two features", fits["separate"].n_features == 2
    if "Seen Both" not in scores.index:
        return
    high = scores > scores.loc["Seen Both"] - HIGH
    if "New Unit" in high.index:
        yield "New Unit scores high under both sets", high.loc["New Unit"].all()
    for name in high.index.intersection(["Seen Sep", "New Sep", "1 Bar"]):
        only = high.loc[name, "separate"] and not high.loc[name, "unitized"]
        aside = ", although people reject it" * (name == "1 Bar")
        yield f"{name} scores high only under the separate set{aside}", only


def _invariance_type(scores: pd.DataFrame, fits: Mapping[str, ibp.Fit]) -> Claims:
    new = {"rotation": "New Rot", "size": "New Size"}
    for own, other in ("rotation", "size"), ("size", "rotation"):
        types = set(fits[own].types.values)
        yield f"The {own} set gives the type {own}, and no other", types == {own}
        yield f"The {own} set gives one feature", fits[own].n_features == 1
        if set(new.values()) <= set(scores.index):
            score = scores.loc[new[own], own]
            yield f"It prefers {new[own]} to {new[other]}", score > scores.loc[new[other], own]
            yield (
                f"It likes {new[own]} more than the {other} set does",
                score > scores.loc[new[own], other],
            )


def _typed(likelihood: ibp.NoisyOr, **settings: Any) -> ibp.TypedTransformedIBP:
    types = {"rotation": ibp.Rotations(ANGLES), "size": ibp.Scalings(FACTORS)}
    return ibp.TypedTransformedIBP(likelihood, types, **settings)


_MOVING = {
    "paper": ibp.TransformedIBP(ibp.NoisyOr(efficacy=0.99, leak=0.05, density=0.4), alpha=0.8),
    "learned": ibp.TransformedIBP(ibp.NoisyOr()),
}
_TYPED = {
    "paper": _typed(ibp.NoisyOr(efficacy=0.99, leak=0.01, density=0.5), alpha=2),
    "learned": _typed(ibp.NoisyOr()),
    "one-feature": _typed(ibp.NoisyOr(efficacy=0.99, leak=0.01), alpha=2, max_features=1),
}

STUDIES = {
    "base-pairs": Study(stimuli.base_pairs, _MOVING, 0.05, _base_pairs, rated=False),
    "one-or-two": Study(lambda seed: stimuli.bars(), _MOVING, 0.05, _one_or_two),
    "invariance-type": Study(lambda seed: stimuli.squares(), _TYPED, 0.005, _invariance_type),
}
