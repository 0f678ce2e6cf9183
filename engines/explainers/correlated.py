"""Explaining rows under correlated amplitudes, with any minor factors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg

from ibpzoo.analysis.explainer import Batch, Codes
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.engines.explainers.gibbs import GibbsExplainer
from ibpzoo.inference.interfaces.correlation import MinorFactors, Precision, PrecisionRoot
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import by_class
from ibpzoo.inference.predict.correlated_score import log_probability

EVERY_ROW = -1e-7
"""The log stick of a minor factor, which the kernels take as a feature that every row has."""


class CorrelatedExplainer(GibbsExplainer):
    """A ``GibbsExplainer`` whose draws list any minor factors first, and then the features."""

    first_sweeps = 24  # amplitudes that are drawn together settle sooner
    log_probability = staticmethod(log_probability)

    @property
    def _minor_count(self) -> int:
        """How many minor factors the fit has."""
        return self.run.model.minor_factors or 0

    def draw_for(self, batch: Batch, draw: PosteriorDraw) -> PosteriorDraw:
        draw = super().draw_for(batch, draw)
        root = np.asarray(draw.of(PrecisionRoot).precision_root, float)
        covariance = np.linalg.inv(root @ root.T)
        deviations = np.sqrt(np.diag(covariance))
        used = slice(int(draw.in_use))
        correlations = (covariance / np.outer(deviations, deviations))[used, used]
        blocks = (
            np.eye(self._minor_count),
            np.linalg.inv(correlations),
            np.eye(len(root) - used.stop),
        )

        features = draw.features * deviations[:, None]
        if self._minor_count:
            features = np.concatenate([draw.of(MinorFactors).minor_loadings, features])
        replaced = PrecisionRoot.__name__, MinorFactors.__name__
        parts = {name: values for name, values in draw.parts.items() if name not in replaced}
        precision: Any = scipy.linalg.block_diag(*blocks).astype(np.float32)
        fields: dict[str, Any] = {
            "features": features.astype(np.float32),
            "log_sticks": np.pad(
                draw.log_sticks, (self._minor_count, 0), constant_values=EVERY_ROW
            ),
            "types": np.pad(draw.types, (self._minor_count, 0)),
            "in_use": np.int32(draw.in_use + self._minor_count),
            "parts": parts | by_class(Precision(precision)),
        }
        return draw._replace(**fields)

    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        for pick, means, if_flipped in super().codes(batch, picks, amplitudes):
            yield Codes(pick, means[self._minor_count :], if_flipped[self._minor_count :])

    def explanations(
        self, batch: Batch, picks: list[Pick]
    ) -> Iterator[tuple[Pick, np.ndarray, np.ndarray]]:
        for pick, (draw, path) in zip(picks, self._walks(batch, picks), strict=True):
            latent = np.asarray(path.latent).mT - np.asarray(draw.offset)
            moments = np.asarray(path.moments)[1:, self._minor_count :].mT
            yield (
                pick,
                self.run.likelihood.contrasts(latent[:, : batch.real]),
                moments[:, : batch.real],
            )

    def _carried(self, old: Pick, new: Pick, loads: np.ndarray) -> np.ndarray:
        of_features = super()._carried(old, new, loads[self._minor_count :])
        return np.concatenate([loads[: self._minor_count], of_features])
