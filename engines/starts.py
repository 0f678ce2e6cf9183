"""From what the searches in ``discovery`` find to the chains' first states, and the rows' lists."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from ibpzoo.inference.core.search import begin
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.numerics.randomness import chain_seeds
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.sampler import warmup
from ibpzoo.sampler.run import Setup, Sweeping


class Found(NamedTuple):
    """One chain's explanation of the rows, in the kernels' units.

    Attributes:
        features: (features, values), flat.
        offset: what they are added to, or lie on.
        noise: its standard deviation.
        rows: the row of each occurrence.
        listed: the occurrences, with one entry for each.
    """

    features: np.ndarray
    offset: np.ndarray
    noise: float
    rows: np.ndarray
    listed: Occurrences


def generators(setup: Setup, chains: int) -> list[np.random.Generator]:
    """A NumPy generator for each chain's search, which follows from the fit's seed."""
    return [np.random.default_rng(seed) for seed in chain_seeds(setup.seed, chains)]


def most_features(setup: Setup) -> int:
    """How many features a search may find, so that the truncation keeps a little room."""
    return setup.model.max_features or (setup.ceiling or 0) * 15 // 16


def in_slots(rows: np.ndarray, listed: Occurrences, shape: tuple[int, int]) -> Occurrences:
    """Put occurrences in the lists of their ``rows``, which have the ``shape`` (slots, rows).

    They keep their order, and any that a list has no room for are left out.
    """
    order = np.argsort(rows, kind="stable")
    slots = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    has_room = slots < shape[0]

    def placed(values: Any) -> Any:
        lists = np.zeros(shape, np.float32 if values.dtype.kind == "f" else np.int32)
        lists[slots[has_room], rows[order][has_room]] = values[order][has_room]
        return lists

    return listed.map(placed)


def started(
    setup: Setup, problem: Problem, chains: list[Found], sizes: tuple[int, ...]
) -> Sweeping:
    """A run whose ``chains`` start from what they found, at the first of ``sizes`` with room."""
    size = warmup.size_for(setup, max(len(found.features) for found in chains), sizes)
    blank = jax.device_get(begin(setup.engine.search(problem), problem, size, len(chains)).states)
    shape = places_of(problem).slots(size), problem.data.padded

    def state_of(chain: int, found: Found) -> Any:
        state = jax.tree.map(lambda array: array[chain], blank)
        features = np.pad(found.features, [(0, size - len(found.features)), (0, 0)])
        squares = (found.features**2).mean() if len(found.features) else 1
        params = {"noise": np.float32(found.noise), "feature_scale": np.float32(squares**0.5)}
        offset = found.offset * problem.likelihood.has_offset
        state = state._replace(
            features=features.astype("f4"), offset=offset.astype("f4"), params=params
        )
        return state.having(in_slots(found.rows, found.listed, shape))

    states = [state_of(chain, found) for chain, found in enumerate(chains)]
    return warmup.from_found(setup, problem, jax.tree.map(lambda *parts: np.stack(parts), *states))
