"""A fit's draws, in the form in which the kernels predict from them."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.inference.data.padding import Width, padded_shape, rounded, widened
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.kernels.sticks import StickPrior
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.predict.new_rows import PosteriorDraw
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.occluding import MASKS, joined
from ibpzoo.sampler.run import Sampled, with_more_pixels
from ibpzoo.system.errors import InputError

LEAST_ONES = 16


class Pick(NamedTuple):
    """One of the kept draws."""

    chain: int
    draw: int


def spread(there: int, most: int, chains: np.ndarray) -> list[Pick]:
    """About ``most`` draws, or all there are: as many from each chain, evenly spaced."""
    each = min(there, -(-most // len(chains)))
    draws = (2 * np.arange(each) + 1) * there // (2 * each)
    return [Pick(int(chain), int(draw)) for draw in draws for chain in chains]


class PosteriorDraws:
    """Turns the kept draws back into the kernels' units, one at a time."""

    def __init__(self, run: Sampled) -> None:
        if not run.likelihood.generative:
            raise InputError(
                f"{type(run.model).__name__} has no p(x), so it cannot score, impute or take apart "
                "rows. Use hash, encode or nearest, or fit a SupervisedGaussianIBP."
            )
        self.run, self.kept = run, run.draws.kept()
        item = run.axes.shape[1:]
        self.terms: Any = run.likelihood.terms(run.units, run.model.layout(item))
        self.centre, self.scale = run.likelihood.data_units(run.units)
        self.linear = run.likelihood.linear and not run.likelihood.heavy_tails
        self.pixels, self._offset = math.prod(item), run.model.layout(item).item
        columns = padded_shape(run.rows, self.pixels, run.model.cell_cost(item))[1]
        self.placement: Any
        self.padded_terms, self.placement, columns = run.model.parts(item, run.units, columns)
        self._width = Width(columns and self.pixels)
        self.padded = columns or self.pixels
        self.spare = self.padded - self.pixels
        # A feature that every row has is summed as a flip of an empty one, and has no slot.
        self.used = (self.kept["slot"] >= 0) | self.kept["flip"]

    def room_for_ones(self, x: np.ndarray) -> int:
        """How many ones to list for each of these flat rows, or 0 if that would not be quicker."""
        if not self.run.likelihood.binary or self.run.model.transformed:
            return 0
        room = rounded(max((x == self.centre + self.scale).sum(1).max(initial=0), LEAST_ONES), 2)
        return room if 2 * room <= self.pixels else 0

    def problem(self, x: np.ndarray, missing: bool, ones: int = 0) -> Problem:
        """The model, with one tile of flat rows in the user's units, and room for their ones."""
        x = ((x - self.centre) / self.scale).astype(np.float32)
        observed = ~np.isnan(x)
        x, observed = (
            widened(a, self.spare) for a in (np.where(observed, x, np.float32(0)), observed)
        )
        data = Data.whole(x, observed if missing else None, self._width)
        if ones:
            places = np.argsort(x == 0, kind="stable")[:, :ones]
            listed: Any = np.where(np.take_along_axis(x, places, 1), places, self.padded)
            data = dataclasses.replace(data, row_ones=listed.astype(np.int32))
        prior = StickPrior(hyper(self.run.model.alpha))
        return Problem(data, self.padded_terms, self.placement, prior)

    def cells(self, values: Any, rows: int) -> np.ndarray:
        """The first rows of the kernels' result, without padding and in the user's units."""
        return np.asarray(values)[:rows, : self.pixels] * self.scale + self.centre

    def spread(self, most: int, chains: np.ndarray | None = None) -> list[Pick]:
        """About ``most`` of the draws, by default from every chain."""
        chains = np.arange(self.run.chains) if chains is None else chains
        return spread(self.used.shape[1], most, chains)

    def order(self, pick: Pick) -> np.ndarray:
        """A draw's features, as ``at`` lists them."""
        return np.argsort(~self.used[pick], kind="stable")

    def at(self, pick: Pick, least_stick: float = 1) -> PosteriorDraw:
        """One draw. An unused feature counts as in use if its stick is above ``least_stick``."""
        order, sites = self.order(pick), {name: a[pick] for name, a in self.kept.items()}
        log_sticks = -np.cumsum(sites["breaks"])
        types = sites.get("types", np.zeros(len(order)))
        if MASKS in sites:
            sites[MASKS] = sites[MASKS][order]
        columns = sites["features"][order], log_sticks[order], types[order]
        return self._given(*columns, sites, self.counted(pick, least_stick))

    def counted(self, pick: Pick, least_stick: float) -> int:
        """How many of a draw's features are in use, or have a stick above that."""
        above = np.cumsum(self.kept["breaks"][pick]) < -np.log(least_stick)
        return int((self.used[pick] | above).sum())

    def reported(self, found: Relabelled) -> PosteriorDraw:
        """The reported features as if they were a draw, with each hyperparameter at its mean."""
        features = self.run.likelihood.nearest(found.features)
        names = [name for name in self.terms._fields if name in self.kept]
        sites = {name: self.kept[name][found.agrees].mean((0, 1)) for name in names}
        if self.run.likelihood.has_offset:
            sites["offset"] = found.offset[: math.prod(self._offset)]
        log_sticks = np.log(found.usage * self.run.rows / (self.run.rows + 1))
        spare = (0, max(self.run.states.size - len(features), 0))
        if found.masks is not None:
            sites[MASKS] = np.pad(found.masks > 0.5, [spare, (0, 0), (0, 0)])
            features = found.looks
        columns = (
            np.pad(features, [spare, (0, 0)]),
            np.pad(log_sticks, spare, constant_values=-1),
            np.pad(found.types.argmax(1), spare),
        )
        return self._given(*columns, sites, len(features))

    def features_in(self, pick: Pick, found: Relabelled) -> tuple[np.ndarray, ...]:
        """Of the reported features in a draw: the places in ``at``, the numbers and the flips."""
        slots, order = found.slots[pick.chain], self.order(pick)
        since = np.asarray(self.run.running_means.since)[pick.chain, slots]
        current = (slots >= 0) & (since <= self.run.kept_sweeps[pick.draw])
        column, k = np.nonzero((self.kept["slot"][pick][order, None] == slots) & current)
        return column, k, self.kept["flip"][pick][order[column]] != (found.signs[pick.chain, k] < 0)

    def _given(
        self,
        features: np.ndarray,
        log_sticks: np.ndarray,
        types: np.ndarray,
        sites: dict[str, np.ndarray],
        count: int,
    ) -> PosteriorDraw:
        centre, scale = self.run.units
        offset = np.zeros(math.prod(self._offset))
        if "offset" in sites:
            offset = (sites["offset"].ravel() - centre) / scale
        params = {
            name: np.float32(sites.get(name, setting.fixed) / setting.unit)
            for name, setting in self.terms._asdict().items()
            if isinstance(setting, Hyper)
        }
        flat = features.reshape(len(features), -1) / scale
        fields: Any = (
            joined(features, sites[MASKS], self.run.units) if MASKS in sites else flat.astype("f4"),
            offset.astype(np.float32),
            np.minimum(log_sticks, -1e-7).astype(np.float32),
            types.astype(np.int32),
            params,
            np.int32(count),
            sites.get("cuts"),
        )
        return with_more_pixels(PosteriorDraw(*fields), self.spare)
