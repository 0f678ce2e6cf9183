"""The model for features that stay in place: in a table, or in images that are aligned."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

from ibpzoo.choosing import densities
from ibpzoo.choosing.choice import Choice
from ibpzoo.choosing.contest import Contest, standardised
from ibpzoo.choosing.covers import with_covers
from ibpzoo.choosing.presence import independent_components
from ibpzoo.data.questionnaires import LEAST_ITEMS, MOST_LEVELS
from ibpzoo.data.screening import dense_rows, screen
from ibpzoo.models.ibp import IBP
from ibpzoo.models.likelihoods.counts import Counts
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.likelihoods.poisson import Poisson

MOST_ROWS, MOST_COLUMNS = 1000, 200
"""The pilots see a sample of the data that is no larger than this."""

LEAST_ROWS, LEAST_COLUMNS = 12, 3
"""Smaller data has too little to hold out, and gets the simplest model."""

WIDEST_MIXED = 300
"""A wider table of numbers is taken to have one kind of value, as ``Mixed`` would be slow."""

SPARSE = 0.15
"""0/1 data with a smaller share of ones is of things that occur, and not of answers."""

LEAST_STRUCTURE = 0.01
"""Pilots that cut the columns' means' error by a smaller share have found nothing to judge by."""

SIMPLER = 0.06
"""Binary features are preferred unless they lose this share of what graded ones gain."""

CLEAR_LEAD = 0.015
"""In a mixed table they must cut the error by this share, as amplitudes there include presence."""

LEAST_BINARY_COLUMNS = 8
"""In a narrower mixed table, a binary pilot can win just by copying a column of two values."""

STRONG = 0.2
"""A noisy-OR needs that lead too, unless pilots cut the error by this share, as few answers do."""

WARPED, WARPED_BINARY = 0.03, 0.1
"""``Mixed`` must beat Gaussian noise by this many nats a cell, or by more for binary features."""

COUNTS_BEHIND = 0.12
"""The pilot for counts is the roughest, so it may trail the others by this many nats a cell."""

LEAST_SKEW, LEAST_COUNT_COLUMNS = 0.2, 6
"""Additive counts have at least this median skewness, and this many columns."""

CLEAR_SKEW = 2.0
"""Whole numbers that are more skewed than this are counts, with no need of a pilot."""

ABSENT_SHARE, PRESENT_MEAN = 0.4, 4.0
"""So many zeros, beside counts of this mean, come from parts that add and not from scaled rates."""

POISSON = 0.6, 2.0
"""The pilot's squared errors over its means lie within these bounds for Poisson counts."""

ONE_SIDED = 1.4
"""Amplitudes are positive if their upper tails are this many times as long as their lower ones,
beyond what chance gives in few rows."""

MOST_POSITIVE = 24
"""Among more components than this, some have one long tail whatever the data."""


class Sample(NamedTuple):
    """Some of the data's rows and of the columns that vary, and which models may be considered.

    Attributes:
        x: (rows, columns), with NaN for what is missing.
        design: (rows, terms), those rows' covariates, or None if there are none.
        is_binary, is_whole: whether all the data is 0 or 1; whether it is whole numbers from 0.
        is_table: whether its rows are flat, so that ``Counts`` can take it.
        may_be_mixed: whether it is a dense table that is narrow enough for ``Mixed``.
    """

    x: np.ndarray
    design: np.ndarray | None
    is_binary: bool
    is_whole: bool
    is_table: bool
    may_be_mixed: bool

    @classmethod
    def of(cls, values: Any, design: np.ndarray | None) -> Sample:
        """Take the sample from checked data: an array or a CSR matrix, with rows first."""
        rng = np.random.default_rng(0)
        most = np.clip(2**23 // np.prod(values.shape[1:]), 100, MOST_ROWS)
        rows = np.sort(rng.permutation(values.shape[0])[:most])
        x = dense_rows(values, rows)
        varies = np.fmax.reduce(x) > np.fmin.reduce(x)
        # Of very many columns, those that are seldom empty say most.
        busyness = np.minimum((np.abs(x) > 0).mean(0), 0.3) + 0.01 * rng.random(x.shape[1])
        columns = np.sort(np.argsort(-busyness * varies)[: min(varies.sum(), MOST_COLUMNS)])
        is_sparse = scipy.sparse.issparse(values)
        is_table = values.ndim == 2
        return cls(
            x[:, columns],
            None if design is None else design[rows],
            *kinds_in(values),
            is_table,
            is_table and not is_sparse and values.shape[1] <= WIDEST_MIXED,
        )

    @property
    def is_tiny(self) -> bool:
        """Whether there is too little to hold any of it out."""
        return len(self.x) < LEAST_ROWS or self.x.shape[1] < LEAST_COLUMNS

    @property
    def levels(self) -> np.ndarray:
        """How many different values each column holds."""
        return 1 + (np.diff(np.sort(self.x, 0), axis=0) > 0).sum(0)

    @property
    def has_answers(self) -> np.ndarray:
        """Which columns hold a few values that recur, as answers on a scale do."""
        return self.levels <= min(MOST_LEVELS, len(self.x) / 5)

    @property
    def is_one_scale(self) -> bool:
        """Whether most columns reach one ceiling above 1, as ratings do and counts do not."""
        tops, counts = np.unique(np.nanmax(self.x, 0), return_counts=True)
        return bool(counts.max() >= LEAST_ITEMS * counts.sum() and tops[counts.argmax()] > 1)

    @property
    def has_absences(self) -> bool:
        """Whether many counts are 0 though the others are large, as if whole parts were absent."""
        cells = self.x[~np.isnan(self.x)]
        return bool((cells == 0).mean() > ABSENT_SHARE and cells[cells > 0].mean() > PRESENT_MEAN)

    def screened(self) -> Sample:
        """The sample without its gross errors, nor any column that then does not vary."""
        x = screen(self.x, by_column=True).masked(self.x)
        return self._replace(x=x[:, np.fmax.reduce(x) > np.fmin.reduce(x)])


def kinds_in(values: Any) -> tuple[bool, bool]:
    """Whether every known value is 0 or 1, and whether each is a whole number from 0."""
    cells = values.data if scipy.sparse.issparse(values) else values.reshape(-1)
    is_binary = True
    for block in np.array_split(cells, len(cells) // 2**20 + 1):
        if ((block < 0) | (block > np.floor(block))).any():
            return False, False
        is_binary &= not (block > 1).any()
    return is_binary, True


def for_numbers(sample: Sample) -> Choice:
    """Choose for data that holds nothing but numbers."""
    if sample.is_binary:
        return _for_binary(sample)
    if sample.is_tiny or (clean := sample.screened()).is_tiny:
        return Choice(IBP(LinearGaussian()), "there is too little data to compare models")
    linear = Contest.of(standardised(clean.x), sample.design)
    ranked_density, ranked = densities.as_ranks(clean.x, sample.design)
    linear_density = densities.as_measurements(clean.x, linear)
    warp_gain = ranked_density - linear_density
    if sample.is_whole and not sample.is_one_scale:
        are_absent = sample.has_absences and _has_structure(ranked)
        if not are_absent and (choice := _for_poisson(sample, warp_gain)):
            return choice
        is_graded = _has_structure(ranked) and not _is_binary(
            ranked if warp_gain > WARPED else linear
        )
        if (is_graded or are_absent) and _are_counts(
            clean, ranked, max(ranked_density, linear_density)
        ):
            return Choice(IBP(Counts()), "the cells are counts, which add up parts of varying size")

    has_binary_features = _has_structure(linear) and _is_binary(linear)
    is_warped = warp_gain > (WARPED_BINARY if has_binary_features else WARPED)
    is_answers = clean.has_answers.any() and not has_binary_features
    if sample.may_be_mixed and (is_warped or is_answers):
        kind = "answers on a scale" if clean.has_answers.all() else "not all Gaussian"
        return for_mixed(ranked, f"the columns are {kind}")
    if not _has_structure(linear):
        return Choice(IBP(LinearGaussian()), "no pilot fit beat the means, so it is the simplest")
    if has_binary_features:
        return Choice(IBP(LinearGaussian()), _binary_words(linear))
    amplitudes = "positive" if _is_one_sided(linear) else "signed"
    return Choice(IBP(LinearGaussian(), amplitudes=amplitudes), _graded_words(linear))


def for_mixed(ranked: Contest | None, kinds: str) -> Choice:
    """Choose for a mixed table.

    Args:
        ranked: the contest on its ordered columns' normal scores, or None if they are too few.
        kinds: why the table is taken as mixed, as the start of a sentence.
    """
    graded = IBP(Mixed(), amplitudes="signed")
    if ranked is None or not _has_structure(ranked):
        return Choice(graded, f"{kinds}, and such tables usually have graded traits")
    is_wide = ranked.x.shape[1] >= LEAST_BINARY_COLUMNS
    if is_wide and ranked.binary_lead > CLEAR_LEAD + ranked.lead_error:
        return Choice(IBP(Mixed()), f"{kinds}, and {_binary_words(ranked)}")
    if ranked.binary_lead > 0:
        return Choice(graded, f"{kinds}, and present-or-absent features were not clearly better")
    return Choice(graded, f"{kinds}, and {_graded_words(ranked)}")


def _for_binary(sample: Sample) -> Choice:
    """Choose for 0/1 data: features that switch cells on, or traits behind yes-or-no answers."""
    kinds = "the cells are 0 or 1"
    is_judged = not sample.is_tiny and sample.may_be_mixed
    contest = Contest.of(standardised(sample.x), sample.design) if is_judged else None
    if sample.design is not None and sample.is_table:  # a noisy-OR takes no covariates
        return for_mixed(contest, kinds)
    if contest and _has_structure(contest) and np.nanmean(sample.x) > SPARSE:
        covered = with_covers(contest, sample.x)
        least = -2 * covered.lead_error if covered.structure > STRONG else CLEAR_LEAD
        if covered.binary_lead < least:
            return for_mixed(max(contest, covered, key=lambda some: some.binary_lead), kinds)
        kinds += f", and {_binary_words(covered)}"
    return Choice(IBP(NoisyOr() if sample.design is None else LinearGaussian()), kinds)


def _for_poisson(sample: Sample, warp_gain: float) -> Choice | None:
    """The Poisson IBP, if whole numbers have its noise and binary features, or else None.

    ``warp_gain`` is by how many nats a cell their skew beats Gaussian noise.
    """
    logs = np.log1p(sample.x)
    contest = Contest.of(standardised(logs), sample.design)
    if _has_structure(contest) and not (_is_binary(contest) and warp_gain > WARPED):
        return None
    counts = np.ma.masked_invalid(sample.x[contest.rows])
    guesses = contest.binary + contest.explained
    means = np.expm1(guesses * np.nanstd(logs, 0) + np.nanmean(logs, 0)).clip(0.02)
    means = means * (counts.mean(0) + 0.01) / means.mean(0)
    if not POISSON[0] < np.ma.median(((counts - means) ** 2).mean(0) / means.mean(0)) < POISSON[1]:
        return None
    features = f", and {_binary_words(contest)}" if _has_structure(contest) else ""
    return Choice(IBP(Poisson()), f"the cells vary as Poisson counts do{features}")


def _are_counts(sample: Sample, ranked: Contest, rival: float) -> bool:
    """Whether whole numbers with graded features are additive counts.

    ``rival`` is the best mean log probability of a held-out cell under any other model.
    """
    x = sample.x
    if not sample.is_table or sample.design is not None or x.shape[1] < LEAST_COUNT_COLUMNS:
        return False
    skew = np.median(np.nanmean(standardised(x) ** 3, 0))
    if not LEAST_SKEW < skew < CLEAR_SKEW:
        return bool(skew > LEAST_SKEW)
    return densities.as_counts(x, len(ranked.factors.loadings) + 1) > rival - COUNTS_BEHIND


def _has_structure(contest: Contest) -> bool:
    """Whether either pilot predicts held-out cells better than the columns' means do."""
    return contest.structure > LEAST_STRUCTURE


def _is_binary(contest: Contest) -> bool:
    """Whether binary features predict about as well as graded ones, or better."""
    return contest.binary_lead + 1.5 * contest.lead_error > -SIMPLER * contest.structure


def _is_one_sided(contest: Contest) -> bool:
    """Whether the strongest independent components each pile up at one end."""
    factors = contest.factors
    if not 0 < len(factors.loadings) <= MOST_POSITIVE:
        return False
    # Past Ledermann's bound, the columns are too few to tell so many components from their noise.
    columns, rank = contest.x.shape[1], factors.clear_rank
    if (columns - rank) ** 2 < columns + rank:
        return False
    components = independent_components(factors.scores[:, :rank], np.random.default_rng(0))
    strengths = ((components.T @ factors.filled) ** 2).sum(1)
    tails = np.sort(np.diff(np.quantile(components, [0.03, 0.5, 0.97], axis=0), axis=0), 0)
    return bool(
        np.average((tails[1] / tails[0].clip(1e-9)).clip(max=3), None, strengths)
        > ONE_SIDED + 6 / np.sqrt(len(components))
    )


def _binary_words(contest: Contest) -> str:
    """Words for why features are taken to be present or absent."""
    lead = contest.binary_lead
    how = f"{lead:.0%} better than" if lead >= 0.005 else "as well as"
    return f"present-or-absent features predicted held-out cells {how} graded ones"


def _graded_words(contest: Contest) -> str:
    """Words for why features are taken to be graded."""
    lead = contest.gain(contest.graded, contest.binary)
    how = f"{lead:.0%} better than" if lead >= 0.005 else "about as well as"
    return f"graded features predicted held-out cells {how} present-or-absent ones"
