"""What a model's parts are told of a fit that went wrong, and the changes that they may suggest."""

from __future__ import annotations

from typing import Any, NamedTuple


class Symptoms(NamedTuple):
    """What the model check found.

    Attributes:
        kinds: the kinds of misfit: "range", "spread", "wild", "outliers", "tails" or "structure".
        has_measurements: whether any column holds measurements, and not levels or counts.
    """

    kinds: set[str]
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
