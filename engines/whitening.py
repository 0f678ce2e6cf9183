"""Between a model's recordings, their whitened form, and what the search in NumPy makes of that."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ibpzoo.discovery.recordings.events import Explanation, Rules, Signal
from ibpzoo.discovery.recordings.noise import whitened
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.models.common.autoregression import Autoregression, by_channel
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.transforming import Transforming


def filters_of(model: Transforming) -> np.ndarray:
    """(channels, order + 1): the filters that whiten a model's noise."""
    return cast(Autoregression, model.autoregression).filters


def innovations_of(model: Transforming, X: np.ndarray, units: Units) -> np.ndarray:
    """(rows, cells): recordings, standardised and whitened, with NaN where a past is not known."""
    standardised = (by_channel(X).astype(float) - units.centre[:, None]) / units.scale
    return whitened(standardised, filters_of(model)).swapaxes(1, 2).reshape(len(X), -1)


def signal_of(
    model: Transforming, problem: Problem, rows: np.ndarray, noise: float = 1.0
) -> Signal:
    """Some of a problem's whitened ``rows`` as one ``Signal``, in units of this ``noise``."""
    places = places_of(problem)
    data = problem.data
    x = np.asarray(data.x)[rows] / np.float32(noise)
    x = x if data.observed is None else np.where(np.asarray(data.observed)[rows], x, np.nan)
    x = x.reshape(len(rows), -1, places.channels).swapaxes(1, 2)
    return Signal.of(x, filters_of(model), max(places.frame[1], places.spacing))


def rules_of(model: Transforming) -> Rules:
    """What a model allows of its events."""
    return Rules(model.spacing or 0, model.amplitudes or None)


def listed(found: Explanation) -> tuple[np.ndarray, Occurrences]:
    """An explanation's events: the recording that each is in, and each as an occurrence there."""
    starts, kinds, amplitudes = found.events
    centres = starts + found.frame // 2
    rows = np.searchsorted(found.signal.firsts, centres, "right") - 1
    arrays: list[Any] = [kinds + 1, centres - found.signal.firsts[rows]]
    return rows, Occurrences._make([*arrays, amplitudes if found.rules.amplitudes else None, None])
