"""The map between the kernels' variables and the NumPyro sites of ``Counts``."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as np
from scipy import special

from ibpzoo.engines.sites import PlainSites
from ibpzoo.inference.core.sweep import Draw
from ibpzoo.inference.counts.rows import feature_scores
from ibpzoo.inference.counts.variables import CountTerms, FeatureScales
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import State
from ibpzoo.models.parts.part import Sites


class CountSites(PlainSites):
    """The ``SiteMap`` of ``Counts``. The methods that it overrides are described in ``PlainSites``.

    With a catalogue, the sites behind the new features' values are in the order of their entries.
    """

    @functools.cached_property
    def terms(self) -> CountTerms:
        """The likelihood as the kernels take it."""
        return cast(CountTerms, self.likelihood.terms(self.units, self.layout))

    @property
    def n_known(self) -> int:
        """How many of the features are from the catalogue."""
        return len(self.terms.known)

    def to_sites(self, draws: Draw, xp: Any = np) -> Sites:
        by_feature = dict(draws.by_row)
        sizes = (
            {"size_scores": by_feature.pop("size_scores")} if "size_scores" in by_feature else {}
        )
        return super().to_sites(draws._replace(by_row=by_feature), xp) | sizes

    def row_sites(self, by_row: Sites) -> Sites:
        scores = {name: values for name, values in by_row.items() if name == "amplitude_scores"}
        return super().row_sites(by_row) | scores

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        scales = shared.of(FeatureScales)
        sites = {"log_medians": scales.log_medians[order], "spreads": scales.spreads[order]}
        if self.n_known:
            sites["entries"] = scales.entries[order]
            order = *order[:2], xp.argsort(scales.entries)[..., self.n_known :]
        if shared.size > self.n_known:
            sites["contrasts"] = scales.contrasts[order]
            sites["feature_scores"] = feature_scores(shared.features, scales, self.terms, xp)[order]
        return sites

    def traces(self, draws: Draw) -> Sites:
        """The hyperparameters, and the features' mean entropy, which moves if they blend."""
        log_medians = draws.shared.of(FeatureScales).log_medians
        shares = special.softmax(draws.shared.log_sticks + log_medians, -1)
        entropies = special.entr(draws.shared.features).sum(-1)
        entropy = (shares * entropies).sum(-1)
        return super().traces(draws) | {"entropy": entropy.astype(np.float32)}

    def from_sites(self, sites: Sites, log_sticks: np.ndarray, in_use: int) -> PosteriorDraw:
        draw = super().from_sites(sites, log_sticks, in_use)
        size_spread: Any = np.float32(sites["size_spread"])
        return draw._replace(params=draw.params | {"size_spread": size_spread})

    def own_variables(self, sites: Sites) -> list[Any]:
        size = len(sites["spreads"])
        contrasts, log_totals = np.ones((2, size), np.float32)
        if size > self.n_known:
            contrasts[self.n_known :] = sites["contrasts"]
            logs = self.terms.log_profile + sites["contrasts"][:, None] * sites["feature_scores"]
            log_totals[self.n_known :] = special.logsumexp(logs, 1)
        entries = sites.get("entries", np.arange(size)).astype(np.int32)
        fields: Any = entries, log_totals[entries], contrasts[entries]
        return [FeatureScales(*fields, *(sites[name] for name in ("log_medians", "spreads")))]
