"""Reading a run whose rows hold lists of occurrences, which add up or hide each other."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import scipy.spatial
import xarray as xr

from ibpzoo.analysis import prediction
from ibpzoo.analysis.explainer import Batch
from ibpzoo.analysis.interpreter import Details, Reconstruction
from ibpzoo.analysis.locating import Explained, Locator
from ibpzoo.analysis.mixing import MOST_RHAT, measure
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.analysis.relabelling import Relabelled, slot_means
from ibpzoo.data.new_data import RowData, Rows
from ibpzoo.data.recordings import is_signal
from ibpzoo.engines.explainers.lists import ListExplainer
from ibpzoo.engines.interpreters.moving import MovingFeatures
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.occurrences.lists import Occurrences, activation_of, totals_of
from ibpzoo.inference.occurrences.spreads import Spreads
from ibpzoo.inference.placements.places import Places
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.sites.occlusion import MASKS, joined, parted
from ibpzoo.models.sites.occurrences import COUNT, RATE, SPREAD
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

ROUNDS = 16
"""How many rounds of search find the explanation of a row that is reported.

Only one is reported, so it is searched for with more care than the predictions take.
"""

CONVINCING = 8
"""A row needs no more sweeps if each of the first this many has all of its occurrences."""

FRAMES = 12
"""About how many frames of a long signal the report shows. A large image has more."""

FULL = 0.95
"""A list that has this share of its slots in use may have run out of room."""

_activation_of = compiled()(activation_of)


def activation_under(
    model: Model, item: tuple[int, ...], draw: PosteriorDraw, lists: Occurrences
) -> np.ndarray:
    """(rows, cells): the activation of rows of shape ``item`` that hold these ``lists``."""
    return np.asarray(_activation_of(model.placement(item), draw, lists))  # type: ignore[arg-type]


class OccurringFeatures(MovingFeatures):
    """The ``Interpreter`` of features that repeat, hang over edges or move with amplitudes."""

    hopeless_r_hat = 1.5

    def activation(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        lists = Occurrences.of(state).map(lambda array: array[:, rows])
        lists = lists.only(z[lists.owners - 1, np.arange(len(rows))])
        places = cast(Places, self.run.model.placement(self.run.item))
        return np.asarray(_activation_of(places, state, lists))

    def occurrence_counts(self, state: State) -> np.ndarray:
        return np.asarray(totals_of(state)).sum(1)

    def occurrences(self, by_row: np.ndarray, mean_of: Callable[[str], np.ndarray]) -> np.ndarray:
        return mean_of(COUNT) if self.run.model.repeats else by_row

    def reported_sites(self, found: Relabelled) -> tuple[Sites, np.ndarray]:
        run = self.run
        sites, log_sticks = super().reported_sites(found)
        if run.model.repeats:  # only the product of the rate and a stick matters
            sites[RATE] = np.float32(1)
            log_sticks = np.log(found.occurrences / self._places)
        if run.model.amplitudes:
            spreads = slot_means(run, run.draws.kept()[SPREAD])
            sites[SPREAD] = spreads[run.best_chain, found.slots[run.best_chain]].astype(np.float32)
        return sites, log_sticks

    def reported(self, found: Relabelled) -> PosteriorDraw:
        """The reported features as one posterior draw, padded with unused ones to the truncation.

        With repeats, each feature of the padding is as rare as one that occurred once.
        """
        draw = super().reported(found)
        is_padding = np.arange(len(draw.features)) >= draw.in_use
        if self.run.model.repeats:
            log_sticks: Any = np.where(
                is_padding, np.float32(np.log(1 / self._places)), draw.log_sticks
            )
            draw = draw._replace(log_sticks=log_sticks)
        if self.run.model.amplitudes:
            spreads: Any = np.where(is_padding, np.float32(1), draw.of(Spreads).spreads)
            draw = draw._replace(parts=draw.parts | by_class(Spreads(spreads)))
        return draw

    @property
    def _places(self) -> int:
        """How many places the training data has for an occurrence of one feature."""
        places: Any = self.run.model.placement(self.run.item)
        return self.run.rows * int(places.positions.max())

    @property
    def notes(self) -> list[str]:
        notes = _overlap_note(self.run), _crowding_note(self.run), _temperature_note(self.run)
        return [note for note in notes if note]

    def excerpt(self, x: np.ndarray, cells: int) -> np.ndarray:
        """Reshape the flat rows ``x`` to items, and cut each down to about ``cells`` cells.

        Rows are cut only if their pixels share one offset, as they may then have any size. The
        excerpt is from the start of each item, and spans at least two frames on each axis.
        """
        x = super().excerpt(x, cells)
        item = self.run.item
        if not self.run.model.shares_offset:
            return x
        frame = self.run.layout.feature[:2]
        share = (cells / math.prod(item)) ** (1 / max(np.greater(item[:2], frame).sum(), 1))
        sizes = (
            max(round(length * share), 2 * side) for length, side in zip(item, frame, strict=False)
        )
        return x[:, *map(slice, sizes)]

    def levelled(self, x: np.ndarray) -> np.ndarray:
        if not self.run.model.shares_offset:
            return x
        levels = np.ma.median(np.ma.masked_invalid(x), 1).filled(0)[:, None]
        return x - levels + self.run.units.centre.mean()

    def details(self, found: Relabelled, k: int) -> Details:
        occurrences = found.occurrences[k] if self.run.model.repeats else None
        return super().details(found, k)._replace(occurrences=occurrences)

    def reconstructed(self, found: Relabelled, rows: Rows) -> Reconstruction:
        start = self.excerpt(
            rows.values, FRAMES * found.features.shape[1] * len(self.run.item) ** 2
        )
        x = rows.values if np.isnan(start).all() else start
        occurrences, means = self.locator(found).explained(RowData(x, rows.inputs), sweeps=0)
        present = np.zeros((len(x), len(found.features)), bool)
        present[occurrences.row, occurrences.feature] = True
        return Reconstruction(x, present, cast(np.ndarray, means), occurrences)

    def locator(self, found: Relabelled) -> Locator:
        return ListLocator(self.run, found)


class OpaqueFeatures(OccurringFeatures):
    """The ``Interpreter`` of features that each have a mask, as one more channel."""

    def outlines(self, state: State, values: np.ndarray) -> np.ndarray:
        background = np.asarray(state.offset).reshape(-1, values.shape[-1] - 1).mean(0)
        return (values[..., :-1] - background) * values[..., -1:]

    def in_users_units(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        shape = self.run.layout.feature
        appearances, masks = parted(features, shape, self.run.units)
        return appearances.reshape(len(appearances), math.prod(shape)), masks

    def aligned(
        self, at: tuple[Any, ...], shifted: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        masks = self._drawn_masks[at]
        return self.in_users_units(
            shifted(joined(self._drawn_features[at], masks, self.run.units))
        )[0]

    @functools.cached_property
    def _drawn_masks(self) -> np.ndarray:
        """The opaque features' masks in the kept draws, over (chain, draw, feature, *frame)."""
        return self.run.draws.kept()[MASKS]

    def reported_sites(self, found: Relabelled) -> tuple[Sites, np.ndarray]:
        sites, log_sticks = super().reported_sites(found)
        masks = cast(np.ndarray, found.masks) > 0.5
        return sites | {"features": found.looks, MASKS: masks}, log_sticks


class ListLocator(Locator):
    """Finds features in rows by a search for each row's likeliest list of occurrences.

    Gibbs sweeps from that list give each occurrence's probability.
    """

    @property
    def extra_columns(self) -> tuple[str, ...]:
        if self.model.opaque:
            return ("depth",)
        return ("amplitude",) if self.model.amplitudes else ()

    def locate(self, rows: Rows) -> xr.Dataset:
        if self.model.repeats:
            raise InputError("With repeats, a feature has no one place in a row. Use occurrences.")
        codes = prediction.encode(self.run, self.found, rows.unnamed)
        best = self.explained(rows.unnamed, sweeps=0)[0]
        z = np.zeros(codes.shape, bool)
        r = np.zeros(codes.shape, int)
        z[best.row, best.feature] = True
        r[best.row, best.feature] = best.r
        return self.places(rows, codes, z, r)

    def unordered(self, data: RowData, sweeps: int) -> tuple[Explained, np.ndarray]:
        explainer = cast(ListExplainer, self.run.engine.explainer(self.run))
        reported = self.run.interpreter.reported(self.found)
        item = data.values.shape[1:]
        by_batch = []
        means = np.empty(data.values.shape)
        for batch in explainer.batches(data):
            walk = explainer.walk(batch, reported, Pick(0, 0), sweeps, ROUNDS)
            likeliest = next(walk)
            best = _listed(likeliest, batch)
            drawn = (self._confirmed(best, _listed(lists, batch), item) for lists in walk)
            confirmed = [*itertools.islice(drawn, min(sweeps, CONVINCING))]
            is_doubted = np.isin(best.row, best.row[~np.all(confirmed, 0)] if sweeps else [])
            if is_doubted.any():
                best.probability[:] = np.mean([*confirmed, *drawn], 0)
            best.probability[~is_doubted] = 1
            by_batch.append(best)
            means[batch.rows] = explainer.mean_given(batch, reported, likeliest).reshape(-1, *item)
        return Explained(*map(np.concatenate, zip(*by_batch, strict=True))), means

    def _confirmed(self, best: Explained, drawn: Explained, item: tuple[int, ...]) -> np.ndarray:
        """Mark the occurrences in ``best`` that a draw has too, in rows of shape ``item``.

        In a signal an event of any feature will do, if it peaks nearby. Each confirms only one.
        """
        if not is_signal(item):
            tree = scipy.spatial.KDTree(self.points(drawn, item))
            return tree.query(self.points(best, item), p=np.inf)[0] <= 1
        reach = self.reach(item)[1]
        length = 2 * item[len(item) > 1] + reach
        listed, others = (self.peaks(some, item) + length * some.row for some in (best, drawn))
        return _has_partner(listed, others, reach)

    def footprints(self, r: np.ndarray, item: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        places: Any = self.model.placement(item)
        pose, centre = places.split(r)
        box = np.argwhere(np.ones(places.box)) - places.middle
        down, across = np.moveaxis(centre[:, None] + box, -1, 0)
        height, width = places.item
        is_inside = places.wraps | (
            (down >= 0) & (down < height) & (across >= 0) & (across < width)
        )
        pixels = np.where(is_inside, down % height * width + across % width, height * width)
        return pixels, places.reads[pose]


def _listed(lists: Occurrences, batch: Batch) -> Explained:
    """Flatten the kernels' ``lists`` of occurrences into arrays with one entry per occurrence.

    The batch's padding rows are left out, and rows are numbered among those of all the batches.
    Every probability is 0, for the caller to fill in.
    """
    owners = np.asarray(lists.owners)
    at = np.nonzero(owners[:, : batch.real])
    r = np.asarray(lists.r)[at]
    amplitudes = np.ones(len(r)) if lists.amplitudes is None else np.asarray(lists.amplitudes)[at]
    nearer = np.zeros(len(r), int)
    if lists.depths is not None:
        nearer = np.where(owners > 0, lists.depths, np.inf).argsort(0, kind="stable").argsort(0)[at]
    feature = (owners[at] - 1).astype(int)
    return Explained(
        at[1] + batch.rows.start, feature, r, amplitudes.astype(float), 0.0 * r, nearer
    )


def _has_partner(times: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """Mark the ``times`` that pair off with ``others`` within ``reach``, the nearest first."""
    is_paired = np.zeros(len(times), bool)
    while len(others) and len(waiting := np.flatnonzero(~is_paired)):
        distances, nearest = scipy.spatial.KDTree(others[:, None]).query(times[waiting, None])
        order = np.argsort(distances)[: (distances <= reach).sum()]
        taken, firsts = np.unique(nearest[order], return_index=True)
        if not len(taken):
            break
        is_paired[waiting[order[firsts]]] = True
        others = np.delete(others, taken)
    return is_paired


def _overlap_note(run: Sampled) -> str | None:
    """A warning if the chains keep to different numbers of occurrences, or else None."""
    counts = run.draws.trace.get("occurrences")
    if counts is None or run.chains == 1 or not measure(counts)[2] > MOST_RHAT:
        return None
    means = counts.mean(1)
    if np.ptp(means) < 1:
        return None
    return (
        f"The chains have from {means.min():,.0f} to {means.max():,.0f} occurrences. They keep to "
        "different explanations of some, most often where parts overlap."
    )


def _crowding_note(run: Sampled) -> str | None:
    """A warning if some row's list of occurrences is all but full, or else None."""
    if not run.model.repeats:
        return None
    owners = np.asarray(Occurrences.of(run.states).owners)
    if (owners > 0).mean(1).max() < FULL:
        return None
    return (
        f"Some rows hold nearly the {owners.shape[1]:,} occurrences that there is room for, "
        "and may have more. A smaller feature_shape makes more room."
    )


def _temperature_note(run: Sampled) -> str | None:
    """A note that the likelihood was tempered for correlated noise, or None if it was not."""
    temperature = cast(Transforming, run.model).temperature
    if temperature == 1:
        return None
    return (
        f"Neighbouring residuals are alike, so every {temperature:g} values were "
        "counted as one. That keeps slow waves in the noise from being taken for occurrences."
    )
