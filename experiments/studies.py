"""The three studies of Austerweil and Griffiths (2010): their models, and what each should show."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ibpzoo as ibp

from . import counting, paper
from .scenes import GRID, PART
from .stimuli import BASE, OTHER, Stimuli

Claims = Iterator[tuple[str, bool]]
"""Statements from the paper's text, and whether each holds."""


class Settings(NamedTuple):
    """A model, and how a fit of it scores the test images."""

    model: Any
    score: Callable[[ibp.Fit, np.ndarray], np.ndarray] = lambda fit, test: fit.score(test).values


class Study(NamedTuple):
    """One study of Austerweil and Griffiths (2010): its images, models and claims.

    Attributes:
        stimuli: makes its images from a seed.
        settings: each model that it can be run with, by name.
        power: the power to which figures raise the probabilities.
        claims: checks the paper's statements, given the scores, as test images by conditions, and
            each condition's fit.
        shifts: the name in ``SHIFTS`` that it takes by default, or None if no feature shifts.
        rated: whether people rated its test images one by one.
    """

    stimuli: Callable[[int], Stimuli]
    settings: Mapping[str, Settings]
    power: float
    claims: Callable[[pd.DataFrame, Mapping[str, ibp.Fit]], Claims]
    shifts: str | None = None
    rated: bool = True

    def model_for(self, settings: str, shifts: str | None) -> Any:
        """The model under the settings of this name, whose features shift as ``SHIFTS`` names."""
        model = self.settings[settings].model
        return dataclasses.replace(model, transforms=SHIFTS[shifts]) if shifts else model


SHIFTS = {"sideways": ibp.Translations(axes=1), "both": ibp.Translations()}
"""The directions in which a study's features may shift."""

ANGLES = (0, 15, 30, 45)
"""The rotations, in degrees, that a feature of the type "rotation" may take."""

FACTORS = (3 / 8, 3 / 7, 3 / 5, 5 / 7, 1, 7 / 5, 11 / 7, 5 / 3, 11 / 5, 7 / 3, 11 / 3)
"""The scale factors that a feature of the type "size" may take."""

FINE_FACTORS = tuple(2 ** (step / 8) for step in range(-11, 16))
"""Scale factors over the same range as ``FACTORS``, with eight to each doubling."""

HIGH = 13.9
"""A score is high within this many nats of Seen Both: half its height, at the power 0.05."""


def _base_pairs(scores: pd.DataFrame, fits: Mapping[str, ibp.Fit]) -> Claims:
    """Yield each of the paper's claims about the base-pairs study, and whether it holds.

    Base pairs should score above other pairs, and the features of Figure 2c should be recovered.
    ``scores`` is test images by conditions, and ``fits`` has each condition's fit.
    """
    base, other = (scores["scenes"][scores.index.str.startswith(kind)] for kind in (BASE, OTHER))
    if len(base) and len(other):
        margin = base.min() - other.max()
        yield f"Every base pair scores above every non-base pair ({margin:+.1f} nats)", margin > 0
    if paper.FIGURE_2C in fits:
        features = fits[paper.FIGURE_2C].features.values > 0.5
        same = sorted(map(_shape, features)) == sorted(map(_shape, paper.BASE_PAIRS))
        yield "Scenes of the six features of Figure 2c give back just those", same


def _shape(feature: np.ndarray) -> list[list[int]]:
    """The coordinates of a binary feature's pixels, in a form that no wrapped shift changes.

    Two features give equal lists if one is the other shifted round the edges of a scene.
    """
    ink = np.argwhere(feature)
    size = GRID * PART
    return min((sorted(((ink - pixel) % size).tolist()) for pixel in ink), default=[])


def _one_or_two(scores: pd.DataFrame, fits: Mapping[str, ibp.Fit]) -> Claims:
    """Yield each of the paper's claims about Experiment 1, and whether it holds.

    Bars that move together should give one feature, and bars that move apart two. ``scores`` is
    test images by conditions, and ``fits`` has each condition's fit.
    """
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
    """Yield each of the paper's claims about Experiment 2, and whether it holds.

    A feature should generalise to new rotations or to new sizes, whichever its training set varied.
    ``scores`` is test images by conditions, and ``fits`` has each condition's fit.
    """
    new_image = {"rotation": "New Rot", "size": "New Size"}
    for condition, other in ("rotation", "size"), ("size", "rotation"):
        types = set(fits[condition].types.values)
        yield f"The {condition} set gives the type {condition}, and no other", types == {condition}
        yield f"The {condition} set gives one feature", fits[condition].n_features == 1
        if set(new_image.values()) <= set(scores.index):
            score = scores.loc[new_image[condition], condition]
            yield (
                f"It prefers {new_image[condition]} to {new_image[other]}",
                score > scores.loc[new_image[other], condition],
            )
            yield (
                f"It likes {new_image[condition]} more than the {other} set does",
                score > scores.loc[new_image[condition], other],
            )


def _moving(likelihood: ibp.NoisyOr, **more: Any) -> Settings:
    """A study's settings for an anchored ``TransformedIBP``, whose features shift.

    ``more`` holds further arguments for the model, such as ``alpha``.
    """
    return Settings(ibp.TransformedIBP(likelihood, anchored=True, **more))


def _typed(likelihood: ibp.NoisyOr, factors: Sequence[float], **more: Any) -> Settings:
    """A study's settings for an anchored ``TypedTransformedIBP``, whose features turn or scale.

    ``more`` holds further arguments for the model, such as ``alpha``.
    """
    types = {"rotation": ibp.Rotations(ANGLES), "size": ibp.Scalings(factors)}
    return Settings(ibp.TypedTransformedIBP(likelihood, types, anchored=True, **more))


_MOVING = {
    "paper": _moving(ibp.NoisyOr(efficacy=0.99, leak=0.05, density=0.4, ink=1), alpha=0.8),
    "learned": _moving(ibp.NoisyOr(ink=1)),
}
_COUNTING = {
    name: _MOVING["paper"]._replace(score=functools.partial(counting.score, apart=apart))
    for name, apart in {"counted": False, "counted-apart": True}.items()
}
_SQUARES = ibp.NoisyOr(efficacy=0.99, leak=0.01, density=0.5, ink=1)
_TYPED = {
    "paper": _typed(_SQUARES, FACTORS, alpha=2),
    "fine": _typed(_SQUARES, FINE_FACTORS, alpha=2),
    "learned": _typed(ibp.NoisyOr(ink=1), FACTORS),
}

STUDIES = {
    "base-pairs": Study(paper.base_pairs, _MOVING, 0.05, _base_pairs, "both", rated=False),
    "one-or-two": Study(lambda _: paper.bars(), _MOVING | _COUNTING, 0.05, _one_or_two, "sideways"),
    "invariance-type": Study(lambda _: paper.squares(), _TYPED, 0.005, _invariance_type),
}
