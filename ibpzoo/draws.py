"""The draws that a fit keeps, as the model's sites and within a memory budget."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .models.likelihood import Units
from .models.model import Model
from .models.supervised import Supervised

BUDGET = 2**29
"""Bytes for the posterior. Past that every other draw is dropped, as often as it takes."""

SUPERVISED_SHARE = 1 / 4
"""A hash code is passed around, and needs few draws, so it takes only this much of the budget."""

MOST_ASSIGNMENTS = 2**16
"""Z and R are kept only if they have at most this many entries."""

Arrays = dict[str, np.ndarray]
"""Arrays over (chain, draw, ...)."""


def keeps_rows(rows: int, size: int) -> bool:
    """Whether draws include Z and R."""
    return rows * size <= MOST_ASSIGNMENTS


class Draws(NamedTuple):
    """Which draws are kept depends only on how many have been made, not on how many will be."""

    trace: Arrays
    """The label-free numbers that diagnostics use, for every draw."""
    chunks: tuple[Arrays, ...]
    """Everything else, for each draw whose number is a multiple of ``stride``."""
    stride: int = 1

    @classmethod
    def of(cls, model: Model, item: tuple[int, ...], units: Units, records: Any) -> Draws:
        """Put a host copy of ``Record``s in the model's terms: by stick, in the user's units."""
        likelihood = model.likelihood
        assert likelihood is not None
        lead, order = records.alpha.shape, np.argsort(-records.log_sticks, kind="stable")

        def by_stick(values: np.ndarray) -> np.ndarray:
            return values[(*np.indices(order.shape, sparse=True)[:2], order)]

        log_sticks = by_stick(records.log_sticks)
        learned = likelihood.learned(records.params, units)
        trace = {
            "n_active": records.n_active.copy(),
            "log_joint": records.log_joint.copy(),
            "alpha": records.alpha.copy(),
        }
        for name, values in learned.items():  # a table's columns are pooled, whatever their units
            trace[name] = values.copy() if values.ndim == 2 else np.exp(np.log(values).mean(-1))
        sites = {
            **{name: values.copy() for name, values in learned.items()},
            "breaks": -np.diff(log_sticks, prepend=np.float32(0)),
            **model.feature_site(by_stick(records.features), item, units),
            **{name: by_stick(values) for name, values in records.match._asdict().items()},
        }
        if model.type_names:
            sites["types"] = by_stick(records.types)
        if isinstance(model, Supervised) and not isinstance(model.weights, float):
            base, new = np.split(records.weights, [-order.shape[-1]], -1)
            sites["bit_weights"] = np.concatenate([base, by_stick(new)], -1)
        if likelihood.has_offset:
            sites["offset"] = (records.offset * units.scale + units.centre).reshape(*lead, *item)
        if records.z.size:
            sites["Z"] = by_stick(records.z).swapaxes(2, 3).astype(np.int8)
            if model.transformed:
                sites["R"] = by_stick(records.r).swapaxes(2, 3).astype(np.int32)
        return cls(trace, (sites,))

    @property
    def made(self) -> int:
        """How many draws each chain has made."""
        return self.trace["log_joint"].shape[1]

    @property
    def numbers(self) -> np.ndarray:
        """The numbers of the draws in ``kept``."""
        return np.arange(0, self.made, self.stride)

    def kept(self) -> Arrays:
        """The chunks as one."""
        return self.chunks[0] if len(self.chunks) == 1 else _join(self.chunks)

    def joined(self) -> Draws:
        """The same draws in one chunk."""
        return self._replace(chunks=(self.kept(),))

    def then(self, new: Draws, share: float = 1) -> Draws:
        """These draws, and after them some that have not been thinned."""
        chunk = _every(new.kept(), self.stride, -self.made % self.stride)
        trace = _join((self.trace, new.trace))
        return Draws(trace, (*self.chunks, chunk), self.stride).within_budget(share)

    def within_budget(self, share: float = 1) -> Draws:
        """Thinned to this share of it, with room for the aligned copy of the features."""
        draws = self
        while (
            len(draws.numbers) > 1
            and sum(
                4 * _features(chunk).size + sum(a.nbytes for a in chunk.values())
                for chunk in draws.chunks
            )
            > share * BUDGET
        ):
            draws = Draws(draws.trace, (_every(draws.kept(), 2, 0),), 2 * draws.stride)
        return draws


def _features(chunk: Arrays) -> np.ndarray:
    return chunk["features" if "features" in chunk else "coefficients"]


def _join(chunks: tuple[Arrays, ...]) -> Arrays:
    return {name: np.concatenate([chunk[name] for chunk in chunks], 1) for name in chunks[0]}


def _every(arrays: Arrays, step: int, first: int) -> Arrays:
    return {name: np.ascontiguousarray(a[:, first::step]) for name, a in arrays.items()}
