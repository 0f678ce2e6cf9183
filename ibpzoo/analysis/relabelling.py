"""From each chain's running means to the features that a fit reports."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeVar, cast

import numpy as np
from jax.sharding import Mesh
from scipy.optimize import linear_sum_assignment

from ibpzoo.analysis.loadings import Shares
from ibpzoo.inference.core.align import Overlap, compare, for_comparing
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.sampler.run import Run, Sampled

AnyRun = TypeVar("AnyRun", bound=Run)

PERSISTS = 0.5
"""A feature is reported if it is in more than this share of the draws."""

FIRM = 0.9
"""A chain that has a feature in this share of its draws disagrees with one that never has it."""

SAME = 0.8
"""The least similarity between two chains' means of one feature."""

ON_WHITE = 1.5
"""Images are on white if their usual pixel is this much further from black than from white."""

LONE_AMONG = 20
"""In a table of this many rows or more, a feature that only one row has marks an outlier."""


class Relabelled(NamedTuple):
    """The reported features, most used first. Values are flat, and in the user's units.

    Attributes:
        features: (features, values), the posterior mean of each feature's values.
        offset: (pixels,), the posterior mean of the offset that every row has.
    """

    features: np.ndarray
    offset: np.ndarray
    codes: np.ndarray
    """(rows, features): the probability that each of this process's rows has each feature."""
    usage: np.ndarray
    """The share of all rows that have each feature."""
    types: np.ndarray
    """(features, types): the probability of each type."""
    agrees: np.ndarray
    """For each chain, whether it found the same features as the best chain."""
    slots: np.ndarray
    """(chains, features): the feature's slot in that chain's running means, or -1 for none."""
    shifts: np.ndarray
    """(chains, features): the shift that aligns that chain's copy with the best chain's."""
    signs: np.ndarray
    """(chains, features): -1 where that chain's copy is the reported feature flipped, or else 1."""
    centring: np.ndarray
    """(features,): the shift that centres the best chain's copy in its frame."""
    disputed: int
    """How many rows have a code on which two agreeing chains are more than 0.9 apart."""
    amplitudes: np.ndarray
    """(rows, features): the mean of z·w, which with no amplitudes is ``codes``."""
    occurrences: np.ndarray
    """(features,): how many times each feature occurs, in all the rows."""
    shares: Shares | None = None
    """The loadings and shares of variance, if the model has amplitudes or latent values."""
    masks: np.ndarray | None = None
    """(features, height, width): opaque features' masks. ``features`` is then appearance × mask."""
    lone_rows: tuple[int, ...] = ()
    """The rows of a table that have a lasting feature to themselves. It is not reported."""
    lasting: np.ndarray | None = None
    """(chains, slots): the features that each chain would report by itself."""

    @property
    def stability(self) -> np.ndarray:
        """The share of the chains that found each feature."""
        return (self.slots >= 0).mean(0)

    @property
    def looks(self) -> np.ndarray:
        """Each opaque feature's flat mean appearance where its mask is over 0.5, or else 0."""
        masks = cast(np.ndarray, self.masks)
        channels = self.features.shape[1] // math.prod(masks.shape[1:])
        masks = masks.repeat(channels).reshape(self.features.shape)
        return self.features * (masks > 0.5) / masks.clip(0.5)

    @property
    def stable_first(self) -> np.ndarray:
        """The features' numbers in display order: those that the most chains found come first."""
        return np.argsort(-self.stability, kind="stable")


def relabel(run: Sampled) -> Relabelled:
    """Match features across chains, and average them into the features that a fit reports.

    Every chain is matched to the best chain, which has the highest mean log density.

    Only the chains that agree with it are averaged: a mean over different modes is no mode.
    """
    run = run.widened(0)
    n = run.rows
    draws = run.draws.made
    placement = _placement(run)
    interpreter = run.interpreter
    symmetry = interpreter.flips
    flips = symmetry.complement
    seen, _, feature_sums, code_sums, offset_sums, type_sums, load_sums = map(
        np.asarray, run.running_means
    )
    share = run.setup.share
    overlaps = _overlaps(run) if share is None or share.overlaps is None else share.overlaps
    per_draw = np.maximum(seen, 1)
    presence = seen / draws
    best = run.best_chain
    means = (feature_sums / per_draw[..., None]).astype(np.float32)
    users = overlaps[..., -2]
    squares = overlaps[..., -1]
    shared = overlaps[..., :-2] / per_draw[..., None] / per_draw[best]
    sizes = np.array([users / per_draw, squares / per_draw**2], np.float32)

    means = run.likelihood.contrasts(means)
    presence *= [interpreter.is_strong(means[c], sizes[0, c] / n, c) for c in range(run.chains)]

    lone_rows: set[int] = set()
    is_table = run.model.layout(run.axes.shape[1:]).by_column
    if is_table and run.model.discounted is not None and n >= LONE_AMONG:
        # The codes' squares sum to about 1 if one row has the feature, though a few others may.
        lone = (sizes[1] < 1.5) & (sizes[0] < 4)
        for slot in np.flatnonzero(lone[best] & (presence[best] > PERSISTS)):
            row_sums = code_sums[best, slot, : run.axes.shape[0]]
            lone_rows.update(np.flatnonzero(row_sums > PERSISTS * draws).tolist())
        presence *= ~lone

    uncompared = means
    compared, means = for_comparing(placement, means)

    slots = np.full(seen.shape, -1)
    shifts = np.zeros(seen.shape, int)
    flipped = np.zeros(seen.shape, bool)
    agrees = np.ones(run.chains, bool)
    slots[best] = np.arange(seen.shape[1])
    for chain in np.delete(np.arange(run.chains), best):
        overlap = Overlap(shared[chain].astype(np.float32), *sizes[:, chain], *sizes[:, best])
        similarity, shift, flip = map(
            np.asarray, compare(compared, symmetry, n, means[chain], means[best], overlap)
        )
        # Between copies of one feature, the pair that lasted longest wins.
        scores = (similarity > SAME) * (similarity + np.outer(presence[chain], presence[best]))
        source, target = linear_sum_assignment(scores, maximize=True)
        source, target = source[scores[source, target] > 0], target[scores[source, target] > 0]
        slots[chain, target], shifts[chain, target] = source, shift[source, target]
        flipped[chain, target] = flip[source, target]
        unmatched = np.r_[np.delete(presence[chain], source), np.delete(presence[best], target)]
        agrees[chain] = not (unmatched >= FIRM).any()

    stable = presence[best] > PERSISTS
    stable &= (np.take_along_axis(presence, slots, 1) * (slots >= 0) > PERSISTS).all(0)
    in_best = np.zeros(seen.shape, bool)
    np.put_along_axis(in_best, slots[:, stable], True, 1)
    if all(
        interpreter.can_leave_out(uncompared[c, lasts], sizes[0, c, lasts] / n, ~in_best[c, lasts])
        for c, lasts in enumerate(presence > PERSISTS)
    ):
        presence *= in_best
        agrees[:] = True

    # Each agreeing chain's sums, in the best chain's slots and orientation.
    chains = np.arange(run.chains)[:, None]
    weight = (slots >= 0) & agrees[:, None]
    weight &= presence[best] > 0
    count = seen[chains, slots] * weight
    features = placement.shifted(feature_sums[chains, slots], shifts) * weight[..., None]
    users = users[chains, slots] * weight
    types = (type_sums[chains, slots] * weight[..., None]).sum(0)
    offset = offset_sums[agrees].sum(0) + (features[flipped].sum(0) if flips else 0)
    features = np.where(flipped[..., None], -features, features).sum(0)
    users = np.where(flips & flipped, n * count.astype(float) - users, users).sum(0)
    counts = count
    count = count.sum(0)
    total = draws * int(agrees.sum())

    turn = flips & _upside_down(features * _ink_sign(run), users / n / np.maximum(count, 1), n)
    turn &= count > PERSISTS * total
    divisors = np.maximum(count, 1)[:, None]
    rates = users / n / total * (count > PERSISTS * total)
    shares = interpreter.shares(features / divisors, rates, agrees)
    if symmetry.sign and shares:  # the largest loading is positive
        turn = shares.loadings.max(1) < -shares.loadings.min(1)
    elif symmetry.sign:  # the mean amplitude is positive
        turn = (load_sums[chains, slots].sum(-1) * np.where(flipped, -1, 1) * weight).sum(0) < 0
    offset = (offset + (features[turn].sum(0) if flips else 0)) / total
    features = np.where(turn[:, None], -features, features) / divisors

    usage = np.where(flips & turn, count - users / n, users / n) / total

    def mean_of(site: str) -> np.ndarray:
        return (slot_means(run, run.draws.kept()[site])[chains, slots] * counts).sum(0) / total

    occurrences = interpreter.occurrences(usage * n, mean_of)
    order = np.argsort(-interpreter.importance(occurrences, shares), kind="stable")
    order = order[count[order] > PERSISTS * total]
    rows = run.axes.shape[0]
    codes = np.empty((len(order), rows))
    disputed = np.zeros(rows, bool)
    for code, k in zip(codes, order, strict=True):  # one at a time, as there may be many rows
        by_chain = code_sums[chains[:, 0], slots[:, k], :rows] * weight[:, k, None].astype(
            np.float32
        )
        by_chain = np.where(
            flips & (flipped[:, k] ^ turn[k])[:, None], counts[:, k, None] - by_chain, by_chain
        )
        code[:] = by_chain.sum(0) / total
        disputed |= np.ptp(by_chain[agrees], axis=0) > 0.9 * draws
    centring = placement.centring(features[order])
    signs = np.where(flipped ^ turn, -1, 1)
    amplitudes = codes.T
    if run.running_means.loads is not None:
        sums = ((signs * weight)[:, k] @ load_sums[chains[:, 0], slots[:, k], :rows] for k in order)
        amplitudes = np.reshape([*sums], codes.shape).T / total
    features, masks = interpreter.in_users_units(placement.shifted(features[order], centring))
    offset = offset * run.units.scale + run.units.centre
    offset = np.resize(offset, math.prod(run.item))  # all the pixels may share one
    if shares:
        shares = shares.of(order, np.where(turn, -1, 1))
        features, offset = (
            interpreter.standardised(values, shares) for values in (features, offset)
        )
    return Relabelled(
        features=features,
        offset=offset,
        codes=codes.T,
        usage=usage[order],
        types=types[order] / count[order, None],
        agrees=agrees,
        slots=slots[:, order],
        shifts=shifts[:, order],
        signs=signs[:, order],
        centring=centring,
        disputed=int(disputed.sum()),
        amplitudes=amplitudes,
        occurrences=occurrences[order],
        shares=shares,
        masks=masks,
        lone_rows=tuple(sorted(lone_rows)),
        lasting=presence > PERSISTS,
    )


def pooled(run: AnyRun, mesh: Mesh | None) -> AnyRun:
    """Return the run with its codes' overlaps summed over all processes, ready for relabelling.

    Its relabelling is then over every process's rows, so all the processes must call this at once.
    A run in one process, or with no draws yet, is returned as it is. ``mesh`` holds the devices.
    """
    if (share := run.setup.share) is None or not isinstance(run, Sampled):
        return run
    return run.replace(share=share._replace(overlaps=gathered(mesh, _overlaps(run)).sum(0)))


def aligned_draws(run: Sampled, found: Relabelled) -> np.ndarray:
    """Return each kept draw of each reported feature, shifted and signed to match ``found``.

    The shape is (chain, draw, feature, values), with 0 where a draw lacks the feature.
    """
    kept = run.draws.kept()
    placement = _placement(run)
    interpreter = run.interpreter
    since = np.asarray(run.running_means.since)

    def shifted(by_draw: np.ndarray, chain: int, k: int, values: np.ndarray) -> np.ndarray:
        """Onto the chain's running mean, from there onto the best chain's, and then centred."""
        values = placement.shifted(values, by_draw)
        for shift in found.shifts[chain, k], found.centring[k]:
            values = placement.shifted(values, np.full(1, shift))
        return values

    aligned = np.zeros((*kept["slot"].shape[:2], *found.features.shape), np.float32)
    for chain, k in np.argwhere(found.slots >= 0):
        slot = found.slots[chain, k]
        current = run.kept_sweeps >= since[chain, slot]
        draw, column = np.nonzero((kept["slot"][chain] == slot) & current[:, None])
        if not len(draw):
            continue
        at = chain, draw, column
        values = interpreter.aligned(at, functools.partial(shifted, kept["shift"][at], chain, k))
        signs = np.where(kept["flip"][at], -1, 1) * found.signs[chain, k]
        aligned[chain, draw, k] = values * signs[:, None]
    return interpreter.standardised(aligned, found.shares)


def intervals_of(aligned: np.ndarray) -> np.ndarray:
    """(2, features, values): the 5% and 95% quantiles of each feature, in the draws that have it.

    ``aligned`` is (chain, draw, feature, values), as ``aligned_draws`` gives it.
    """
    bounds = np.zeros((2, *aligned.shape[2:]))
    for k, feature_draws in enumerate(np.moveaxis(aligned, 2, 0)):
        if (is_present := feature_draws.any(-1)).any():
            bounds[:, k] = np.quantile(feature_draws[is_present], [0.05, 0.95], axis=0)
    return bounds


def places_in_draws(run: Sampled, found: Relabelled) -> tuple[np.ndarray, np.ndarray]:
    """Find each reported feature in each kept draw.

    Returns:
        Two arrays over (chain, draw, feature): its stick's number, or -1 if the draw lacks it, and
        the sign that aligns it with ``found``.
    """
    kept = run.draws.kept()
    since = np.take_along_axis(np.asarray(run.running_means.since), found.slots, 1)
    is_current = (found.slots >= 0)[:, None] & (since[:, None] <= run.kept_sweeps[:, None])
    matches = (kept["slot"][:, :, None] == found.slots[:, None, :, None]) & is_current[..., None]
    is_flipped = (matches & kept["flip"][:, :, None]).any(-1)
    sticks = np.where(matches.any(-1), matches.argmax(-1), -1)
    return sticks, np.where(is_flipped, -1, 1) * found.signs[:, None]


def reported_counts(run: Sampled, found: Relabelled) -> np.ndarray:
    """Count the features in each kept draw that its chain would report, as (chain, draw).

    The trace ``n_active`` differs, as it counts passing, faint and lone features too. ``found`` is
    the run's relabelling.
    """
    slots = run.draws.kept()["slot"]
    chains = np.arange(run.chains)[:, None, None]
    counted = np.zeros(np.shape(run.running_means.draws), bool)
    if found.lasting is not None:
        counted = found.lasting & ~found.agrees[:, None]
    chain, k = np.nonzero((found.slots >= 0) & found.agrees[:, None])
    counted[chain, found.slots[chain, k]] = True
    return ((slots >= 0) & counted[chains, slots]).sum(-1)


def slot_means(run: Sampled, values: np.ndarray) -> np.ndarray:
    """Average a site over the kept draws of each slot's feature, giving (chains, slots).

    A slot is a place in a chain's running means, which follows one feature from draw to draw.
    ``values`` holds the site's kept draws, as (chain, draw, stick).
    """
    slots = run.draws.kept()["slot"]
    since = np.asarray(run.running_means.since)
    chains = np.arange(run.chains)[:, None, None]
    current = (slots >= 0) & (since[chains, slots] <= run.kept_sweeps[:, None])
    at = (chains * since.shape[1] + slots)[current]
    sums, counts = (np.bincount(at, weights, since.size) for weights in (values[current], None))
    return (sums / counts.clip(1)).reshape(since.shape)


def _overlaps(run: Sampled) -> np.ndarray:
    """Return the sums over rows by which each chain's codes are compared with the best chain's.

    The codes here are each slot's column of Z, summed over draws. The shape is (chains, slots,
    slots + 2). The last axis has a slot's inner product with each of the best chain's slots, then
    the sum of its codes, and then the sum of their squares.
    """
    codes = np.asarray(run.running_means.codes)[..., : run.axes.shape[0]]
    best = run.best_chain
    sums = np.zeros((*codes.shape[:2], codes.shape[1] + 2))
    for start in range(0, codes.shape[-1], 4096):
        block = codes[..., start : start + 4096].astype(np.float64)
        sums += np.dstack([block @ block[best].T, block.sum(-1), (block**2).sum(-1)])
    return sums


def _ink_sign(run: Sampled) -> int:
    """Return the sign that features are expected to have: -1 for images on white, or else 1.

    Images are on white if their usual pixel is near their brightest, as in drawings.

    Fits before format version 6, which screened no data, keep the orientation that they had.
    """
    ranges = run.setup.ranges
    if len(run.axes.shape) < 3 or ranges is None or run.model.discounted is None:
        return 1
    usual = np.median(run.units.centre)
    return -1 if usual - ranges.least[0] > ON_WHITE * (ranges.greatest[0] - usual) else 1


def _upside_down(features: np.ndarray, usage: np.ndarray, n: int) -> np.ndarray:
    """Return which features should be reported as their complements: negated, in the other rows.

    The orientation that fewer rows use is reported or, near a half, the one that sums positive.
    Near means within 3.5 standard errors of a fair coin's share, kept between 5 and 25 points.

    Args:
        features: (features, values), of which only the sign of each feature's sum matters.
        usage: the share of the rows that have each feature.
        n: the number of rows.
    """
    near_half = np.abs(usage - 0.5) < np.clip(1.75 / np.sqrt(n), 0.05, 0.25)
    return np.where(near_half, features.sum(1) < 0, usage > 0.5)


def _placement(run: Sampled) -> Placement:
    """Return the transformations by which the run's model places a feature in a row."""
    return run.model.placement(run.axes.shape[1:])
