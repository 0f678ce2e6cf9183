"""What a model's parts are told of a fit that went wrong, and the changes that they may suggest."""

from __future__ import annotations

from typing import Any, NamedTuple


class Symptoms(NamedTuple):
    """What the model check found.

    Attributes:
        kinds: the kinds of misfit: "range", "spread", "wild", "outliers", "tails" or "structure".
        suits_mixed: whether the data is a table, under a model that could take ``Mixed``.
        looks_mixed: whether some of its columns look like ratings, counts or 0/1 values.
        is_skewed: whether the fit looked for outliers in columns of which some are skewed.
        has_measurements: whether any column holds measurements, and not levels or counts.
    """

    kinds: set[str]
    suits_mixed: bool
    looks_mixed: bool
    is_skewed: bool
    has_measurements: bool


class Change(NamedTuple):
    """One thing to do differently in the next fit.

    Attributes:
        reason: what to try and why, as words that follow "Try".
        flags: how to ask the command for it.
        arguments: how to ask Python for it: new arguments of the model, or else ``warmup``.
    """

    reason: str
    flags: str
    arguments: dict[str, Any]
