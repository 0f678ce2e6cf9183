"""The features of ``Counts`` that last through a chain's draws, and yet are not worth reporting.

Real counts are never quite negative binomial, and the sampler takes up what is left over with small
features. Those have no spectrum that could be interpreted.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from ibpzoo.analysis.relabelling import LONE_AMONG, slot_means
from ibpzoo.models.likelihoods.counts import USUAL_FEATURES, Counts
from ibpzoo.sampler.run import Sampled

FAINT_SHARE = 0.05
"""A feature is small if it usually gives under this share of the count of a row that has it."""

LEAST_FIRMNESS = 0.95
"""A feature is vague if its mean has under this share of its draws' mean square.

One that is both small and vague is faint.
"""

LEAST_ROWS = 1.5
"""A feature is one row's own if the squares of its codes add up to less. A sure row adds 1."""


class Standing(NamedTuple):
    """Why features are not reported. Each array is (chains, slots of the running means)."""

    is_faint: np.ndarray
    is_lone: np.ndarray


def standing_of(run: Sampled) -> Standing:
    """Mark the features that are faint, and those that belong to one row. Neither is reported."""
    means = run.running_means
    kept = run.draws.kept()
    draws = np.asarray(means.draws, float).clip(1)

    usual_total = USUAL_FEATURES * cast(float, cast(Counts, run.likelihood).scale)
    is_small = np.exp(slot_means(run, kept["log_medians"])) < FAINT_SHARE * usual_total
    squares = ((np.asarray(means.features) / draws[..., None]) ** 2).sum(-1)
    is_vague = squares < LEAST_FIRMNESS * slot_means(run, (kept["features"] ** 2).sum(-1))

    share = run.setup.share
    if share is None or share.overlaps is None:
        code_squares = np.square(means.codes, dtype=np.float32).sum(-1)
    else:
        code_squares = share.overlaps[..., -1]
    is_lone = (code_squares < LEAST_ROWS * draws**2) & (run.rows >= LONE_AMONG)
    return Standing(is_small & is_vague, is_lone)


def without_lone_features(run: Sampled) -> Sampled:
    """A copy of a run in which each new feature that belongs to one row is flat.

    Such a feature is that row's own profile, so it must not be in a file that leaves the rows out.
    """
    n_known = cast(Counts, run.likelihood).n_known
    is_lone = standing_of(run).is_lone
    flat = np.float32(1 / run.item[0])

    kept = dict(run.draws.kept())
    entries = kept.get("entries", np.indices(kept["slot"].shape)[-1])
    since = np.asarray(run.running_means.since)
    at = np.arange(run.chains)[:, None, None], kept["slot"]
    is_passing = since[at] > run.kept_sweeps[:, None]  # its slot has gone to another feature
    in_draws = (kept["slot"] >= 0) & (is_lone[at] | is_passing) & (entries >= n_known)
    kept["features"] = np.where(in_draws[..., None], flat, kept["features"])
    if "feature_scores" in kept:
        by_entry = np.take_along_axis(in_draws, np.argsort(entries), -1)[..., n_known:]
        kept["feature_scores"] = kept["feature_scores"] * ~by_entry[..., None]

    means = run.running_means
    blank = flat * np.asarray(means.draws, np.float32)[..., None]
    sums: Any = np.where(is_lone[..., None], blank, means.features)

    states = run.states
    # A state's features have no slots, so each is judged by the running mean that is nearest to it.
    averages = np.asarray(means.features) / np.asarray(means.draws).clip(1)[..., None]
    products = np.asarray(states.features) @ averages.swapaxes(1, 2)
    nearest = ((averages**2).sum(-1)[:, None] - 2 * products).argmin(-1)
    users = np.asarray(states.z).sum(-1)
    in_states = (users == 1) | (np.take_along_axis(is_lone, nearest, 1) & (users > 0))
    in_states &= np.asarray(states.parts["FeatureScales"].entries) >= n_known
    values: Any = np.where(in_states[..., None], flat, states.features)
    return run.replace(
        states=states._replace(features=values),
        running_means=means._replace(features=sums),
        draws=run.draws._replace(chunks=(kept,)),
    )
