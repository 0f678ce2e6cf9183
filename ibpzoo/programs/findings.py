"""``Findings``: the features that a program's chains found, and the reasons to doubt them."""

from __future__ import annotations

import functools

import numpy as np
import pandas as pd

from ibpzoo.analysis.findings import Doubt
from ibpzoo.analysis.mixing import LEAST_DRAWS, LEAST_ESS, MOST_RHAT, measure
from ibpzoo.data.observations import listed
from ibpzoo.programs.aligning import align, aligned
from ibpzoo.programs.chains import Chains
from ibpzoo.programs.outline import Outline

MOST_MEASURED = 60
"""A site's mixing is measured on at most this many of its values, evenly spaced."""

EXCUSED = 0.05
"""Among many values some look unmixed by chance, so this share of a site's are excused."""

MOSTLY = 0.7
"""Chains mostly agree if on average this share of them found each reported feature."""

MOST_DIVERGING = 0.02
"""The largest share of the draws in which NUTS may diverge."""


class Findings:
    """What the chains of a program with this outline found. It needs neither its code nor data."""

    def __init__(self, outline: Outline, chains: Chains) -> None:
        self.outline = outline
        self.chains = chains
        self.alignment = align(outline, chains.kept.sites, chains.kept.stats["log_joint"])
        self.count = self.alignment.codes.shape[1]
        self.stability = self.alignment.found.mean(0)

    def draws_of(self, name: str) -> np.ndarray:
        """A site's draws as (chain, draw, ...), with just the reported features."""
        return aligned(self.outline, self.chains.kept.sites, self.alignment, name)

    def pooled(self, name: str, statistic: str) -> np.ndarray:
        """The "mean" or "std" of a site's draws. A feature's is from the chains that found it."""
        draws, site = self.draws_of(name), self.outline.sites[name]
        counted = np.ones((len(draws), 1, *[1] * len(site.shape)), bool)
        for axis in site.feature_axes:
            counted = (
                counted
                & np.stack([site.along(found, axis) for found in self.alignment.found])[:, None]
            )
        return getattr(np, statistic)(draws, (0, 1), float, where=counted)

    @functools.cached_property
    def traces(self) -> dict[str, np.ndarray]:
        """(chain, draw, values) of each quantity whose mixing is measured, by name."""
        stats = self.chains.kept.stats
        arrays = {name: stats[name] for name in ("n_active", "log_likelihood")}
        arrays |= {name: self.draws_of(name) for name in self.outline.shared}
        flat = {
            name: np.nan_to_num(a).reshape(*a.shape[:2], -1) for name, a in arrays.items() if a.size
        }
        # A value that is fixed, such as a mixed table's first cut, has no mixing to measure.
        moves = {name: (a != a[0, 0]).any((0, 1)) | (a.shape[2] == 1) for name, a in flat.items()}
        return {name: a[..., moves[name]] for name, a in flat.items() if moves[name].any()}

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """Each quantity's ``mean``, ``sd``, ``r_hat`` and ``ess``.

        A site with several values has no mean or deviation here. It has their worst R-hat and ESS,
        but for the share ``EXCUSED``.
        """
        lines = {}
        for name, trace in self.traces.items():
            size = trace.shape[-1]
            places = np.linspace(0, size - 1, min(size, MOST_MEASURED)).astype(int)
            mean, sd, r_hat, ess = np.transpose([measure(trace[..., place]) for place in places])
            rank = int(EXCUSED * len(places))
            moments = (mean[0], sd[0]) if size == 1 else (np.nan, np.nan)
            lines[name] = (*moments, np.sort(r_hat)[-1 - rank], np.sort(ess)[rank])
        return pd.DataFrame(list(lines.values()), list(lines), ["mean", "sd", "r_hat", "ess"])

    @property
    def _mostly_agree(self) -> bool:
        """Whether the chains share enough features that the rest may be slow mixing."""
        return bool(self.stability.sum() >= MOSTLY * self.count)

    @property
    def _slow(self) -> pd.DataFrame:
        """The lines of the table that have not mixed, but for those that count passing features."""
        counting = ["n_active", "log_likelihood", *self.outline.above_breaks]
        return _unmixed(self.table.drop(counting, errors="ignore"))

    @property
    def mixing_doubts(self) -> list[Doubt]:
        """The reasons to doubt that the chains have mixed."""
        stats = self.chains.kept.stats
        more = "Make more draws, with sample_more."
        if stats["diverging"].shape[1] < LEAST_DRAWS:
            return [Doubt("There are too few draws to judge the chains.", more)]
        doubts = []
        if len(slow := self._slow):
            finding = (
                f"The chains mix slowly in {listed(list(slow.index))}: R-hat reaches "
                f"{slow['r_hat'].max():.2f}, and the effective sample size falls to "
                f"{slow['ess'].min():.0f}."
            )
            doubts.append(Doubt(finding, more if self._mostly_agree else ""))
        if (share := stats["diverging"].mean()) > MOST_DIVERGING:
            remedy = (
                "Give scales tighter priors, or write hierarchical sites in a non-centred form."
            )
            if share > 0.9:
                remedy = (
                    "Some gradient may be NaN, as from a branch of jnp.where that is not taken."
                )
            doubts.append(Doubt(f"NUTS diverged in {share:.0%} of the draws.", remedy))
        return doubts

    @property
    def mode_doubts(self) -> list[Doubt]:
        """The reasons to doubt that the chains found the same features."""
        if self.chains.count == 1:
            return [Doubt("One chain cannot show that it found the main mode.", "Run two or more.")]
        if self.alignment.found.all() and (self.alignment.counts == self.count).all():
            return []
        finding = (
            f"The chains found different features: they have "
            f"{listed(list(self.alignment.counts))}, of which {(self.stability == 1).sum()} are "
            "in all of them."
        )
        remedy = "Rely on the stable features." + " Try a longer warmup." * (
            not self.chains.finished
        )
        return [Doubt(finding, remedy)]

    @property
    def doubts(self) -> list[Doubt]:
        """All the reasons to doubt that the chains converged."""
        return self.mode_doubts + self.mixing_doubts

    @property
    def truncation_note(self) -> str | None:
        """A warning if some chain has no room for another lasting feature, or else None."""
        if self.alignment.counts.max() < self.outline.size:
            return None
        return (
            f"The truncation binds: all {self.outline.size} features are in use, and there may be "
            "more. Raise max_features."
        )

    @property
    def notes(self) -> list[str]:
        """Remarks on the program that do not bear on convergence."""
        outline = self.outline
        notes = [
            f"{name} has not mixed, as it also counts passing features. Do not trust its interval."
            for name in _unmixed(self.table).index.intersection(list(outline.above_breaks))
        ]
        if outline.exchangeable:
            return notes + [
                f"The site {name!r} depends on the features' order, and could not be aligned."
                for name in outline.adrift
            ]
        return [
            *notes,
            "The model changes if its features change places, so some site may not follow its "
            "feature. Put each feature's values in the plate 'feature', or declare their "
            "feature_axes.",
        ]

    @property
    def wants_more_draws(self) -> bool:
        """Whether the chains mostly have the reported features, and may only need longer to mix."""
        return self.chains.count > 1 and self._mostly_agree and not self._slow.empty


def _unmixed(table: pd.DataFrame) -> pd.DataFrame:
    """The lines of a table of diagnostics whose R-hat is too high, or whose ESS is too low."""
    return table[(table["r_hat"] > MOST_RHAT) | (table["ess"] < LEAST_ESS)]
