"""The engine of opaque features, which hide what lies behind them."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.discovery.films.search import Scenes, searched
from ibpzoo.discovery.films.survey import CLEAR, centres_of, corners_in_frame
from ibpzoo.engines import starts, surveys
from ibpzoo.engines.explainers.lists import OPAQUE_KERNELS, ListExplainer
from ibpzoo.engines.interpreters.occurrences import OpaqueFeatures
from ibpzoo.engines.occurrences import OccurrenceEngine, OccurrenceSites
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Prior, Problem
from ibpzoo.inference.interfaces.search import Directions, Search
from ibpzoo.inference.occlusion.mending import with_mended_rows
from ibpzoo.inference.occlusion.scans import CELLS_A_SWEEP, NOISE, OpaquePrior, scan_opaque
from ibpzoo.inference.occlusion.search import ObjectProgress, ObjectSearch
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.placements.places import Places
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.sites.occlusion import MASKS, joined, parted
from ibpzoo.sampler import warmup
from ibpzoo.sampler.engine import Effort
from ibpzoo.sampler.run import LADDER, Run, Sampled, Setup

SIZES = *LADDER, 128
"""The truncations of a fit. An object in several colours or poses needs a feature for each."""

MOST_SEARCHED = 2**23
"""The compiled search is not tried in place of NumPy's on a film with more values than this."""


class OpaqueSites(OccurrenceSites):
    """The map between the kernels' variables and the NumPyro sites of opaque features.

    The kernels hold a mask as one more channel of its feature. In the model it is a separate site.
    """

    def feature_sites(self, features: Any) -> Sites:
        appearances, masks = parted(features, self.layout.feature, self.units)
        return {"features": appearances.astype(np.float32), MASKS: masks.astype(np.int8)}

    def kernel_features(self, sites: Sites) -> np.ndarray:
        return joined(sites["features"], sites[MASKS], self.units)


class OcclusionEngine(OccurrenceEngine):
    """The engine of opaque features, whose occurrences have depths and hide those behind them.

    It shares the lists of occurrences and their prior with the additive engine, but has its own
    kernels.
    """

    sites_type = OpaqueSites

    @property
    def prior(self) -> Prior:
        return OpaquePrior(hyper(self.model.alpha))

    @property
    def truncations(self) -> tuple[int, ...]:
        return SIZES

    def surveyed(self, values: Any, axes: Axes, mesh: Mesh | None) -> Model:
        return surveys.for_film(self.model, values, mesh)

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        effort = super().effort(item, problem)._replace(ceiling=SIZES[-1])
        is_large = problem.data.n * problem.data.pixels > CELLS_A_SWEEP
        return effort._replace(batches=2) if is_large else effort

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        """Start from sprites that NumPy cuts out, if the objects only shift and stand out clearly.

        Otherwise the compiled search takes over, unless the film is too large for that.
        """
        data = problem.data
        item = setup.axes.shape[1:]
        is_plain = self.model.clips and surveys.only_shifts(self.model, item)
        if not (setup.warmup and is_plain and self.model.feature_shape and setup.share is None):
            return super().start(setup, problem, directions, chains)
        x = np.asarray(data.x)[: data.n]
        x = x if data.observed is None else np.where(np.asarray(data.observed)[: data.n], x, np.nan)
        film = surveys.film_of(self.model, x.reshape(data.n, *item), np.zeros(1))
        places = places_of(problem)
        found = []
        for rng in starts.generators(setup, chains):
            scenes = searched(film, places.frame, starts.most_features(setup), rng)
            if scenes.explained < CLEAR and x.size <= MOST_SEARCHED:
                return super().start(setup, problem, directions, chains)
            found.append(_found(scenes, places))
        run = starts.started(setup, problem, found, SIZES)
        if not scenes.film.is_noisy:
            return run
        # Under noise a threshold misjudges faint and hidden objects, which the likelihood does not.
        return warmup.from_found(setup, problem, with_mended_rows(problem, run.seeds, run.states))

    def search(self, problem: Problem) -> Search[Any]:
        return ObjectSearch()

    @property
    def progress_type(self) -> type:
        return ObjectProgress

    def sweep(self, problem: Problem) -> Sweep:
        moves = NOISE, *problem.prior.moves(problem)
        return Sweep(moves, scan_opaque, slides=False, vectorizes=False)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {MASKS: ("stick", *self.feature_dims(axes)[:2])}

    def interpreter(self, run: Run) -> Interpreter:
        return OpaqueFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        return ListExplainer(run, self.problem_of, OPAQUE_KERNELS)


def _found(scenes: Scenes, places: Places) -> starts.Found:
    """A film's sprites as features in their frame, with those placings that the model allows."""
    features = np.zeros((len(scenes.sprites), *places.frame, places.channels + 1), np.float32)
    corners = corners_in_frame(scenes, places.frame)
    for feature, (mask, look), (top, left) in zip(features, scenes.sprites, corners, strict=True):
        feature[top : top + mask.shape[0], left : left + mask.shape[1]] = np.dstack([look, mask])
    rows = scenes.corners[:, 0]
    centres = centres_of(scenes, places.frame)
    low, high = places.limits[0]
    kept = np.flatnonzero(((centres >= low) & (centres <= high)).all(1))
    if not places.repeats:
        kept = np.sort(kept[np.unique(np.c_[rows, scenes.kinds][kept], True, axis=0)[1]])
    if places.spacing:
        kept = _spaced(places, rows, centres, kept)
    # Each row's placings are in order from the front, and only that order matters.
    order = np.argsort(rows[kept], kind="stable")
    kept = kept[order]
    ranks = np.arange(len(kept)) - np.searchsorted(rows[kept], rows[kept])
    depths = (ranks + 1) / (np.bincount(rows[kept])[rows[kept]] + 1)
    arrays: Any = scenes.kinds[kept] + 1, places.joined(0, centres[kept]), None, depths
    film = scenes.film
    flat = features.reshape(-1, places.feature_size)
    return starts.Found(flat, film.background.ravel(), film.noise, rows[kept], Occurrences(*arrays))


def _spaced(places: Places, rows: np.ndarray, centres: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Thin some occurrences, so that none is too close to an earlier one in its image.

    ``rows`` and ``centres`` give each occurrence's image and place. ``kept`` holds the indices of
    those to consider, and the result holds the indices that remain.
    """
    is_clear = np.ones(len(kept), bool)
    for row in np.unique(rows[kept]):
        in_row = np.flatnonzero(rows[kept] == row)
        steps = centres[kept[in_row], None] - centres[kept[in_row]]
        is_clear[in_row] = ~np.tril(places.too_close(steps), -1).any(1)
    return kept[is_clear]
