"""A fit's draws, in the form in which the kernels predict from them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .consensus import Consensus
from .inference.hyper import Hyper
from .inference.new_rows import Given
from .inference.padding import Width, padded_shape, widened
from .inference.rows import Data
from .inference.state import Problem
from .models.priors import hyper
from .models.supervised_probit import SupervisedProbitIBP
from .run import Run, with_more_pixels


class Pick(NamedTuple):
    """One of the kept draws."""

    chain: int
    draw: int


def spread(there: int, most: int, chains: np.ndarray) -> list[Pick]:
    """About ``most`` draws, or all there are: as many from each chain, evenly spaced."""
    each = min(there, -(-most // len(chains)))
    draws = (2 * np.arange(each) + 1) * there // (2 * each)
    return [Pick(int(chain), int(draw)) for draw in draws for chain in chains]


class Givens:
    """Turns the kept draws back into the kernels' units, one at a time."""

    def __init__(self, run: Run) -> None:
        assert run.draws is not None
        assert run.model.likelihood is not None
        if isinstance(run.model, SupervisedProbitIBP):
            raise ValueError(
                "SupervisedProbitIBP has no p(x), so it cannot score, impute or take apart rows. "
                "Use hash, encode or nearest, or fit a SupervisedGaussianIBP."
            )
        self.run, self.kept = run, run.draws.kept()
        item = run.axes.shape[1:]
        self.terms: Any = run.model.likelihood.terms(run.units, run.model.layout(item))
        self.centre, self.scale = run.model.likelihood.data_units(run.units)
        self.linear = run.model.likelihood.linear
        self.pixels = math.prod(item)
        columns = padded_shape(run.rows, self.pixels, run.model.cell_cost(item))[1]
        self.padded_terms, self.placement, columns = run.model.parts(item, run.units, columns)
        self._width = Width(columns and self.pixels)
        self.padded = columns or self.pixels
        self._spare = self.padded - self.pixels
        # A column that every row has is tallied as a flip of an empty one, and has no slot.
        self.used = (self.kept["slot"] >= 0) | self.kept["flip"]

    def problem(self, x: np.ndarray, gaps: bool) -> Problem:
        """The model, with one tile of flat rows in the user's units."""
        x = ((x - self.centre) / self.scale).astype(np.float32)
        seen = ~np.isnan(x)
        x, seen = (widened(a, self._spare) for a in (np.where(seen, x, np.float32(0)), seen))
        data = Data.whole(x, seen if gaps else None, self._width)
        return Problem(data, self.padded_terms, self.placement, hyper(self.run.model.alpha))

    def cells(self, values: Any, rows: int) -> np.ndarray:
        """The first rows of the kernels' result, without padding and in the user's units."""
        return np.asarray(values)[:rows, : self.pixels] * self.scale + self.centre

    def spread(self, most: int, chains: np.ndarray | None = None) -> list[Pick]:
        """About ``most`` of the draws, by default from every chain."""
        chains = np.arange(self.run.chains) if chains is None else chains
        return spread(self.used.shape[1], most, chains)

    def order(self, pick: Pick) -> np.ndarray:
        """A draw's columns, as ``at`` lists them."""
        return np.argsort(~self.used[pick], kind="stable")

    def at(self, pick: Pick, least_stick: float = 1) -> Given:
        """One draw. An unused column counts as in use if its stick is above ``least_stick``."""
        order, sites = self.order(pick), {name: a[pick] for name, a in self.kept.items()}
        log_sticks = -np.cumsum(sites["breaks"])
        types = sites.get("types", np.zeros(len(order)))
        columns = sites["features"][order], log_sticks[order], types[order]
        return self._given(*columns, sites, self.counted(pick, least_stick))

    def counted(self, pick: Pick, least_stick: float) -> int:
        """How many of a draw's columns are in use, or have a stick above that."""
        above = np.cumsum(self.kept["breaks"][pick]) < -np.log(least_stick)
        return int((self.used[pick] | above).sum())

    def reported(self, found: Consensus) -> Given:
        """The reported features as if they were a draw, with each hyperparameter at its mean."""
        assert self.run.model.likelihood is not None
        features = self.run.model.likelihood.nearest(found.features)
        names = [name for name in self.terms._fields if name in self.kept]
        sites = {name: self.kept[name][found.agrees].mean((0, 1)) for name in names}
        if self.run.model.likelihood.has_offset:
            sites["offset"] = found.offset
        log_sticks = np.log(found.usage * self.run.rows / (self.run.rows + 1))
        spare = (0, max(self.run.states.size - len(features), 0))
        columns = (
            np.pad(features, [spare, (0, 0)]),
            np.pad(log_sticks, spare, constant_values=-1),
            np.pad(found.types.argmax(1), spare),
        )
        return self._given(*columns, sites, len(features))

    def _given(
        self,
        features: np.ndarray,
        log_sticks: np.ndarray,
        types: np.ndarray,
        sites: dict[str, np.ndarray],
        count: int,
    ) -> Given:
        centre, scale = self.run.units
        offset = np.zeros(np.prod(self.run.axes.shape[1:]))
        if "offset" in sites:
            offset = (sites["offset"].ravel() - centre) / scale
        params = {
            name: np.float32(sites.get(name, setting.fixed) / setting.unit)
            for name, setting in self.terms._asdict().items()
            if isinstance(setting, Hyper)
        }
        fields: Any = (
            (features.reshape(len(features), -1) / scale).astype(np.float32),
            offset.astype(np.float32),
            np.minimum(log_sticks, -1e-7).astype(np.float32),
            types.astype(np.int32),
            params,
            np.int32(count),
        )
        return with_more_pixels(Given(*fields), self._spare)
