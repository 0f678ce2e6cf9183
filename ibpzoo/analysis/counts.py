"""What a fit of ``Counts`` found: its known and new features, and each row's exposures to them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, cast

import numpy as np

from ibpzoo.analysis.catalogue import Credit, credit_for, credited, owners_of, with_catalogue
from ibpzoo.analysis.faint_features import FAINT_SHARE, Standing, standing_of
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.posterior_draws import Pick, PosteriorDraws
from ibpzoo.analysis.relabelling import PERSISTS, Relabelled, aligned_draws, relabel
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.data.new_data import RowData
from ibpzoo.data.observations import printable
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.likelihoods.counts import Counts
from ibpzoo.sampler.run import Sampled


class Exposures(NamedTuple):
    """How much of each reported feature some rows have. Each array is (rows, features).

    Attributes:
        probability: that the row has the feature.
        mean, low, high: the count that it is expected to give, and that count's 90% interval.
    """

    probability: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class CountFindings(Findings):
    """The ``Findings`` of ``Counts``. Any known features come first, in the catalogue's order."""

    @property
    def likelihood(self) -> Counts:
        """The run's likelihood, which holds any catalogue."""
        return cast(Counts, self.run.likelihood)

    @functools.cached_property
    def found(self) -> Relabelled:
        return credited(self._sampled, self._credit)

    @functools.cached_property
    def _sampled(self) -> Relabelled:
        """The sampler's lasting features, with any that are only variants of known ones."""
        found = relabel(self.run)._replace(lone_rows=self._lone_rows())
        return with_catalogue(self.run, found, self._owners) if self.likelihood.n_known else found

    @functools.cached_property
    def _credit(self) -> Credit:
        """How the sampler's lasting features make up those that are reported."""
        return credit_for(self._sampled.features, self._sampled.amplitudes, self.likelihood.n_known)

    @functools.cached_property
    def _owners(self) -> np.ndarray:
        """(chains, known features, slots): the share of each running mean that each one had."""
        return owners_of(self.run)

    @functools.cached_property
    def _standing(self) -> Standing:
        """Which of the chains' features are faint, and which belong to one row."""
        return standing_of(self.run)

    @property
    def names(self) -> list[str]:
        """Each reported feature's name: the catalogue's, or else its number."""
        count = self.likelihood.n_known
        numbers = range(len(self.found.features))
        if not count:
            return [*map(str, numbers)]
        known = self.likelihood.names or [f"known {k}" for k in numbers[:count]]
        return [*known, *(f"new {k}" for k in numbers[count:])]

    @property
    def in_use(self) -> np.ndarray:
        """The numbers of the reported features that some row has, the most stable first."""
        is_used = (self.found.slots[self.found.agrees] >= 0).any(0)
        return self.found.stable_first[is_used[self.found.stable_first]]

    @property
    def notes(self) -> list[str]:
        faint = self._among_lasting(self._standing.is_faint & ~self._standing.is_lone).sum()
        note = (
            f"The best chain also has {faint} faint feature{'s' * int(faint > 1)}, not reported: "
            f"under {FAINT_SHARE:.0%} of a row's count, and with values that the data does not fix."
        )
        return super().notes + [note] * bool(faint) + self._variant_notes

    @property
    def _variant_notes(self) -> list[str]:
        """A note on the sampler's features that were credited to known ones, if there are any."""
        is_reported, shares = self._credit
        names = np.array([*map(printable, self.names)])
        sums = "; ".join(" + ".join(names[parts > 0]) for parts in shares[~is_reported])
        note = (
            f"The data has its own variants of these known features or sums: {sums}. Their counts "
            "are credited to the known ones."
        )
        return [note] * bool(sums)

    def encode(self, data: RowData, amplitudes: bool = False) -> np.ndarray:
        exposures = self.exposures(data)
        return exposures.mean if amplitudes else exposures.probability

    def exposures(self, data: RowData) -> Exposures:
        """Infer the exposures of some rows, new or not, under draws from the chains that agree."""
        explainer = self.run.engine.explainer(self.run)
        picks = explainer.posterior.spread(explainer.code_draws, np.flatnonzero(self.found.agrees))
        shares = {pick: self._shares_in(explainer.posterior, pick) for pick in picks}
        results = np.zeros((len(Exposures._fields), len(data.values), len(self.found.features)))
        for batch in explainer.batches(data):
            estimates = explainer.codes(batch, picks, amplitudes=True)
            draws = np.stack([loads.T[: batch.real] @ shares[pick] for pick, loads, _ in estimates])
            interval = np.quantile(draws, [0.05, 0.95], axis=0)
            results[:, batch.rows] = (draws > 0).mean(0), draws.mean(0), *interval
        return Exposures(*results)

    def _shares_in(self, posterior: PosteriorDraws, pick: Pick) -> np.ndarray:
        """(truncation, reported): where the counts of each feature of a posterior draw go."""
        shares = np.zeros((self.run.states.size, len(self.found.features)))
        places, numbers, _ = posterior.features_in(pick, self._sampled)
        count = self.likelihood.n_known
        shares[places[numbers >= count]] = self._credit.shares[numbers[numbers >= count]]
        if count:
            entries = posterior.kept["entries"][pick][posterior.order(pick)]
            shares[entries < count] = self._credit.shares[entries[entries < count]]
        return shares

    def aligned(self, run: Sampled) -> np.ndarray:
        draws = aligned_draws(run, self.found)
        if count := self.likelihood.n_known:
            draws[:, :, :count] = self.likelihood.known
        return draws

    def truncation_note(self) -> str | None:
        count = self.likelihood.n_known
        if not count:
            return super().truncation_note()
        room = self.run.states.size - count
        if not room or len(self._sampled.features) - count < room:
            return None
        return (
            f"The truncation binds: new features fill all {room} places beside the known ones. The "
            "data may hold more. To look for them, give the model a larger max_features."
        )

    def _lone_rows(self) -> tuple[int, ...]:
        """The rows that have a lasting new feature to themselves, which is not reported."""
        run = self.run
        codes = np.asarray(run.running_means.codes)[run.best_chain, :, : run.axes.shape[0]]
        is_lone = self._among_lasting(self._standing.is_lone)
        return tuple(np.flatnonzero((codes[is_lone] > PERSISTS * run.made).any(0)).tolist())

    def _among_lasting(self, marked: np.ndarray) -> np.ndarray:
        """Which of the best chain's lasting new features are ``marked``, in (chains, slots)."""
        lasts = np.asarray(self.run.running_means.draws) > PERSISTS * self.run.made
        return (marked & lasts & (self._owners.sum(1) < 0.5))[self.run.best_chain]


class CountVerdict(Verdict):
    """The ``Verdict`` on ``Counts``, under which a row of huge counts is no gross error."""

    def __init__(self, findings: Findings, values: Any, saved: dict[str, Any] | None) -> None:
        super().__init__(findings, values, saved)
        if self._sample is not None:
            self._sample = self._sample._replace(wild=Discounted.of())
