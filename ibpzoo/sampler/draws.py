"""The draws that a fit keeps, as the model's sites and within a memory budget."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ibpzoo.inference.core.sweep import Record
from ibpzoo.models.sites.occlusion import DEPTH
from ibpzoo.models.sites.occurrences import OCCURS
from ibpzoo.sampler.engine import SiteMap

BUDGET = 2**29
"""Bytes for the posterior. Past that every other draw is dropped, as often as it takes."""

SAVED_BYTES = 6 * 2**20
"""A saved fit's draws are thinned until they take no more than this many bytes."""

LEAST_SAVED = 100
"""Thinning for a file leaves at least this many draws in each chain, whatever their size."""

ROW_SITES = "Z", "R", "W", "minor_scores", "amplitude_scores", "size_scores", OCCURS, DEPTH
"""The sites that have a value for each row, which a file leaves out if they are too large."""


Arrays = dict[str, np.ndarray]
"""Arrays over (chain, draw, ...)."""


class Draws(NamedTuple):
    """The posterior draws that a run keeps on the host, thinned to fit a memory budget.

    Which draws are kept depends only on how many have been made, not on how many will be.
    """

    trace: Arrays
    """The label-free numbers that diagnostics use, for every draw."""
    chunks: tuple[Arrays, ...]
    """Everything else, for each draw whose number is a multiple of ``stride``."""
    acceptance: Arrays
    """Each move's acceptance rate, for every draw. It is NaN for draws that were made without."""
    stride: int = 1
    """The thinning: ``chunks`` holds one draw in this many."""

    @classmethod
    def of(cls, site_map: SiteMap, records: Record, moves: list[str]) -> Draws:
        """Copy the sweeps' ``records`` to the host as sites, sorted by stick, in the user's units.

        ``moves`` names the sweep's moves, in order.
        """
        shared = records.draw.shared
        trace: Arrays = {
            "n_active": np.array(records.n_active),
            "log_joint": np.array(records.log_joint),
            "alpha": np.array(shared.alpha),
            **site_map.traces(records.draw),
        }
        order = by_stick(shared.log_sticks, np)
        matches = {name: values[order] for name, values in records.match._asdict().items()}
        acceptance = {name: np.array(records.acceptance[..., i]) for i, name in enumerate(moves)}
        return cls(trace, (site_map.to_sites(records.draw) | matches,), acceptance)

    @property
    def made(self) -> int:
        """How many draws each chain has made."""
        return self.trace["log_joint"].shape[1]

    @property
    def numbers(self) -> np.ndarray:
        """The position of each kept draw among all those that its chain has made."""
        return np.arange(0, self.made, self.stride)

    def kept(self) -> Arrays:
        """The kept draws of each site, as one array over (chain, draw, ...)."""
        return self.chunks[0] if len(self.chunks) == 1 else _join(self.chunks)

    def joined(self) -> Draws:
        """A copy of the draws with all their chunks concatenated into one."""
        return self._replace(chunks=(self.kept(),))

    def then(self, new: Draws, share: float) -> Draws:
        """These draws followed by the ``new`` ones, which must not have been thinned yet.

        The result is thinned to fit ``share``, a fraction of the memory budget for draws.
        """
        sites = {name: array for name, array in new.kept().items() if name in self.chunks[0]}
        chunk = _every(sites, self.stride, -self.made % self.stride)
        unknown = np.full_like(self.trace["log_joint"], np.nan)
        rates = {name: self.acceptance.get(name, unknown) for name in new.acceptance}
        trace = _join((self.trace, new.trace))
        rates = _join((rates, new.acceptance))
        return Draws(trace, (*self.chunks, chunk), rates, self.stride).within_budget(share)

    def compact(self) -> Draws:
        """The draws that a file keeps, and that predictions use. The traces stay whole.

        If they are too large, every other is dropped as often as it takes, along with the rows'
        own sites if those alone would fill half of a file. Compacting some draws and adding more
        comes to the same, once compacted, as making them all without a break.
        """
        draws = self.joined()
        sites = draws.kept()
        count = len(draws.numbers)
        bytes_per_draw = {name: array.nbytes // count for name, array in sites.items()}
        if count * sum(bytes_per_draw.values()) <= SAVED_BYTES or count < 2 * LEAST_SAVED:
            return draws
        if 2 * LEAST_SAVED * sum(bytes_per_draw.get(name, 0) for name in ROW_SITES) > SAVED_BYTES:
            sites = {name: array for name, array in sites.items() if name not in ROW_SITES}
        size = sum(bytes_per_draw[name] for name in sites)
        step = 1
        while (left := -(-count // step)) * size > SAVED_BYTES and left >= 2 * LEAST_SAVED:
            step *= 2
        return draws._replace(chunks=(_every(sites, step, 0),), stride=step * draws.stride)

    def within_budget(self, share: float) -> Draws:
        """The draws, halved as often as it takes to fit the fraction ``share`` of ``BUDGET``.

        Room is left for the aligned copy of the features.
        """
        draws = self
        while (
            len(draws.numbers) > 1
            and sum(
                4 * _features(chunk).size + sum(array.nbytes for array in chunk.values())
                for chunk in draws.chunks
            )
            > share * BUDGET
        ):
            draws = draws._replace(chunks=(_every(draws.kept(), 2, 0),), stride=2 * draws.stride)
        return draws


def by_stick(log_sticks: Any, xp: Any) -> tuple[Any, ...]:
    """The index that sorts arrays over (chain, draw, feature) by stick, largest first.

    ``log_sticks`` is (chain, draw, feature), and ``xp`` is NumPy or ``jax.numpy``.
    """
    order = xp.argsort(-log_sticks, stable=True)
    return *np.indices(order.shape, sparse=True)[:2], order


def _features(chunk: Arrays) -> np.ndarray:
    """A chunk's draws of the features, or of the ``coefficients`` in a model that has those."""
    return chunk["features" if "features" in chunk else "coefficients"]


def _join(chunks: tuple[Arrays, ...]) -> Arrays:
    """Several chunks of named arrays, concatenated along the axis of draws."""
    return {name: np.concatenate([chunk[name] for chunk in chunks], 1) for name in chunks[0]}


def _every(arrays: Arrays, step: int, first: int) -> Arrays:
    """Thin named arrays over (chain, draw, ...) to every ``step``-th draw, from draw ``first``."""
    return {name: np.ascontiguousarray(array[:, first::step]) for name, array in arrays.items()}
