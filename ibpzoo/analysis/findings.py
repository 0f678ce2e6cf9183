"""What a run found, and whether its chains converged."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ibpzoo.analysis.locating import Locator
from ibpzoo.analysis.mixing import AMPLE_ESS, AMPLE_RHAT, LEAST_DRAWS, LEAST_ESS, MOST_RHAT, measure
from ibpzoo.analysis.relabelling import Relabelled, aligned_draws, intervals_of, relabel
from ibpzoo.analysis.traits.covariances import covariances_of
from ibpzoo.analysis.traits.estimates import Traits, levels_in, of_features
from ibpzoo.data.new_data import RowData
from ibpzoo.data.observations import printable
from ibpzoo.models.parts.part import ModelPart, Sites
from ibpzoo.sampler.run import Sampled

PARTED_RHAT = 2.0
"""Above this R-hat of the log density, the chains' draws hardly overlap."""

PINNED = 1.0001
"""A noise that never exceeds its floor by this factor is a constant, and is not judged."""


class Doubt(NamedTuple):
    """A reason not to trust a run: the ``finding`` in a sentence, and any ``remedy`` for it."""

    finding: str
    remedy: str = ""
    gist: str = ""
    """The finding in plain words, if it is not in them already."""


class Findings:
    """What a run found, and whether to trust it. ``hashing`` has subclasses for a code's bits.

    Attributes:
        noun, counted: what a feature is called in the verdict, and in the summary's headline.
        agreement: the words for what agreeing chains did, after "all 4 chains".
        claim: the words for what one chain alone cannot show.
    """

    noun = counted = "feature"
    agreement, claim = "found the same features", "this is the main mode"
    facts: Any = None
    """For a hash code, what there is to say of it in place of a list of features."""

    def __init__(self, run: Sampled) -> None:
        self.run = run

    @functools.cached_property
    def found(self) -> Relabelled:
        """The features that are reported, matched and averaged across the chains."""
        return relabel(self.run)

    def aligned(self, run: Sampled) -> np.ndarray:
        """The reported features in each kept draw of ``run``, as (chain, draw, feature, values).

        ``run`` is this one, perhaps with more of its draws.
        """
        return aligned_draws(run, self.found)

    @functools.cached_property
    def traits(self) -> Traits | None:
        """A table's features as loadings and correlations, or None if the model has none."""
        run = self.run
        if self.found.shares is None or not run.layout.by_column:
            return None
        draws, srmr = of_features(run, covariances_of(run), self.found)
        return Traits(draws, srmr, self.found.agrees, levels_in(run))

    def trait_draws(self, run: Sampled) -> dict[str, np.ndarray]:
        """Any ``loadings`` and ``correlations`` for the posterior, in each draw of ``run``."""
        return {}

    @property
    def score_errors(self) -> np.ndarray | None:
        """(rows, K): the standard error of each training row's amplitudes, if they are known."""
        return None

    @functools.cached_property
    def intervals(self) -> np.ndarray:
        """The 5% and 95% quantiles of each reported feature's values, as (2, K, values).

        They are over the agreeing chains' draws that have the feature.
        """
        return intervals_of(self.aligned(self.run)[self.found.agrees])

    @functools.cached_property
    def traces(self) -> dict[str, np.ndarray]:
        """The (chain, draw) traces by which mixing is judged. None depends on features' order."""
        model = self.run.model
        idle = *self.run.engine.unjudged, *["alpha"] * isinstance(model.alpha, float)
        traces = {name: trace for name, trace in self.run.draws.trace.items() if name not in idle}
        floor = self.run.likelihood.noise_floor(self.run.units)
        if (
            floor is not None
            and "noise" in traces
            and traces["noise"].max() < PINNED * np.min(floor)
        ):
            del traces["noise"]  # what is left of its variation is rounding
        return traces

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The mean, sd, R-hat and ESS of each of the ``traces``."""
        rows = {name: measure(trace) for name, trace in self.traces.items()}
        return pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "r_hat", "ess"])

    @property
    def has_same_fit(self) -> bool:
        """Whether the chains fit the data equally well."""
        return bool(self.table["r_hat"]["log_joint"] <= MOST_RHAT)

    @functools.cached_property
    def doubts(self) -> list[Doubt]:
        """Each reason not to trust the run. With none, it has converged."""
        return [*self.model_doubts, *self.mode_doubts, *self.mixing_doubts]

    @property
    def notes(self) -> list[str]:
        """Warnings that do not change the verdict."""
        disputed = self.found.disputed and (
            f"In {self.found.disputed:,} of {self.run.axes.shape[0]:,} rows the chains keep to "
            "different explanations. The codes there are an average of those, and only roughly "
            "probabilities."
        )
        notes: tuple[Any, ...] = (
            self._split_note(),
            _floor_note(self.run),
            disputed,
        )
        notes += tuple(self.run.interpreter.notes)
        aside = (
            f"From the data, {printable(remark)}."
            for remark in self.run.axes.set_aside.splitlines()
        )
        return [*(note for note in notes if note), *aside]

    @property
    def subject(self) -> str:
        """The model, as the summary's first line names it."""
        return f"{type(self.run.model).__name__} with {type(self.run.likelihood).__name__}"

    @property
    def classes(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """Each training row's class, or -1 if it has none, and the classes' names."""
        return np.full(self.run.axes.shape[0], -1), ()

    @functools.cached_property
    def locator(self) -> Locator:
        """The object that finds where the reported features lie in rows.

        It raises ``InputError`` if the model's features do not move.
        """
        return self.run.interpreter.locator(self.found)

    def part_draws(self, part: ModelPart) -> Sites:
        """Return the agreeing chains' draws of the sites of a model's part, such as its covariates.

        Each site is (draws, ..., pixels), in the units that are reported.
        """
        kept = self.run.draws.kept()
        found = self.found
        draws = {}
        for name in part.site_names:
            values = np.concatenate(kept[name][found.agrees])
            flat = values.reshape(*values.shape[: -len(self.run.item)], -1)
            draws[name] = self.run.interpreter.standardised(flat, found.shares)
        return draws

    def encode(self, data: RowData, amplitudes: bool = False) -> np.ndarray:
        """Return the probability that each row has each reported feature, as (rows, K).

        With ``amplitudes`` it is the mean of presence times amplitude.
        """
        return self.run.interpreter.encode(self.found, data, amplitudes)

    def concluded(self, values: np.ndarray | None) -> Sampled:
        """Return the finished run, with anything fixed that must not change later.

        That is a supervised run's hash code, or a table's traits. ``values`` is the training data,
        or None if it was not saved.
        """
        return self.run

    @property
    def has_ample_draws(self) -> bool:
        """Whether the chains agree, and mix so well that a run may stop early."""
        rhat, ess = self.table[["r_hat", "ess"]].values.T
        has_mixed = rhat.max() < AMPLE_RHAT and ess.min() > AMPLE_ESS
        return bool(self.run.chains > 1 and has_mixed and self.found.agrees.all())

    @property
    def have_parted(self) -> bool:
        """Whether each chain keeps to a mode of its own, so more draws would settle nothing."""
        if self.run.chains == 1 or self.found.agrees.sum() > 1:
            return False
        return bool(self.table["r_hat"].get("log_joint", 1) > PARTED_RHAT)

    def wants_more_draws(self) -> bool:
        """Return whether to sample on: the chains agree, but their R-hat or ESS still falls short.

        Its limits are stricter than the verdict's, as a run that stops when it first meets them
        has had luck on its side.
        """
        if self.run.chains == 1 or not self.found.agrees.all():
            return False
        rhat, ess = self.table[["r_hat", "ess"]].values.T
        if rhat.max() > self.run.interpreter.hopeless_r_hat:
            return False
        return not (rhat.max() < 1 + (MOST_RHAT - 1) * 0.7 and ess.min() > 1.5 * LEAST_ESS)

    def truncation_note(self) -> str | None:
        """A warning if the chains wanted more features than they had room for."""
        size = self.run.states.size
        ceiling = self.run.setup.ceiling
        if (share := (self.run.draws.trace["n_active"] == size).mean()) <= 0.05:
            return None
        if self.run.interpreter.fills_any_truncation(self.found):
            return None
        limit = f"max_features={size}" if ceiling is None else f"the default limit of {size}"
        return (
            f"The truncation binds: {share:.0%} of the draws use every feature that {limit} "
            "allows. The data may hold more. To look for them, give the model a larger "
            "max_features."
        )

    @property
    def mode_doubts(self) -> list[Doubt]:
        """Reasons to think that the chains are not in the main mode."""
        if self.run.chains == 1:
            return [Doubt(f"One chain cannot show that {self.claim}.", "Fit with chains=4.")]
        return [] if self.found.agrees.all() else [self._disagreement()]

    @property
    def model_doubts(self) -> list[Doubt]:
        """Any reasons to doubt the model that count against convergence too."""
        return []

    @property
    def mixing_doubts(self) -> list[Doubt]:
        """Reasons to think that the draws are too few."""
        table = self.table
        made = self.run.made
        if made < LEAST_DRAWS:
            return [Doubt(f"{made} draws a chain are too few to judge.")]
        if high := ", ".join(table.index[~(table["r_hat"] <= MOST_RHAT)]):
            gist = "The chains have not settled on the same values."
            return [Doubt(f"R-hat is above {MOST_RHAT} for {high}.", gist=gist)]
        if low := ", ".join(table.index[~(table["ess"] >= LEAST_ESS)]):
            gist = "The chains move slowly, so their averages are still rough."
            return [Doubt(f"The effective sample size is below {LEAST_ESS} for {low}.", gist=gist)]
        return []

    def _disagreement(self) -> Doubt:
        """Return the doubt to report when the chains found different features."""
        use = "Interpret the stable features, which every chain found."
        if not (self.found.stability == 1).any():
            use = "No feature is stable, so do not interpret any one of them."
        return Doubt(
            f"The chains found different features: {self.found.agrees.sum()} of {self.run.chains} "
            "have the set reported, which is the best chain's.",
            f"{use} Do not rely on the number of features, or on intervals.",
        )

    def _split_note(self) -> str:
        """Return a note on features that another chain splits differently, or else ""."""
        sets = [" + ".join(map(str, group)) for group in self.run.interpreter.splits(self.found)]
        return (
            f"Another chain has the same part as each of these features or sums, but split in "
            f"another way: {'; '.join(sets)}. Interpret each as one whole."
        ) * bool(sets)


def _floor_note(run: Sampled) -> str | None:
    """Return a warning if the noise's scale has sunk to its lower bound, or else None."""
    if (floor := run.likelihood.noise_floor(run.units)) is None:
        return None
    noise = np.median(run.draws.kept()["noise"], axis=(0, 1))
    low = noise < 1.2 * np.reshape(floor, -1 if noise.ndim else ())
    if not low.any():
        return None
    if low.ndim == 0:
        return "The noise is at its floor: the features explain the data all but exactly."
    names = run.axes.coords.get(run.axes.dims[1], np.arange(len(low)))[low]
    listed = ", ".join(map(printable, names[:10])) + (" and others" if len(names) > 10 else "")
    return (
        f"The noise is at its floor in these columns: {listed}. They are constant, or features "
        "copy them exactly, as they can a column with two values. Consider leaving them out."
    )
