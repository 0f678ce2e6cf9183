"""The supervised IBP's linear-Gaussian model (Quadrianto and others, 2013), in which Z makes X."""

from __future__ import annotations

import dataclasses
from typing import ClassVar, cast

import numpy as np
import numpyro
from jax import Array

from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import one_of
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.sites.data import ModelData, sample_data
from ibpzoo.models.sites.features import sample_features, sample_presence, sample_sticks
from ibpzoo.models.supervised import Arrays, Supervised
from ibpzoo.models.supervision.basis import best_scaling, unit_rows
from ibpzoo.models.supervision.labels import Supervision


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SupervisedGaussianIBP(Supervised):
    """The LGM: a linear-Gaussian ``IBP`` whose Z is also a hash code that keeps neighbours near.

    It models X too, so it can ``score`` and ``impute``. ``SupervisedProbitIBP`` retrieves better.

    Args:
        likelihood: a ``LinearGaussian``. None takes its defaults.
        decoder: how a row is hashed. "likeliest" takes the most probable of the training rows'
            codes. "least-squares" solves for real-valued bits and rounds them. "ridge" also shrinks
            them towards the training rows' codes, which is how we read the poster.
        weights: each bit's weight: a number, a NumPyro distribution, or None for Gamma(1, 1).
            If weights are learned, the number of bits comes from the posterior too.
        strength: the power of the triplets' likelihood. None lets ``fit`` match it to the code's
            length, and means 1 anywhere else.
        slip: η, the chance that a triplet was ordered by a coin.
        triplets_per_row: how many are drawn for each row that has a label.
        neighbourhood: the share of the triplets, and of the bits, that follow distances in X and
            not the labels. With 0.5, rows are ranked within a class, and in classes never seen.
            None is 0.
        alpha: α: a number, a NumPyro distribution, or None for Exponential(1).
        max_features: the budget of new bits. With None, ``fit`` allows 64.
    """

    _: dataclasses.KW_ONLY
    decoder: str = "likeliest"

    family: ClassVar[str] = "gaussian code"

    def _check_arguments(self) -> None:
        if self.likelihood is not None and not isinstance(self.likelihood, LinearGaussian):
            raise TypeError(
                f"likelihood must be a LinearGaussian or None, not {self.likelihood!r}."
            )
        super()._check_arguments()
        if self.likelihood is None:
            self._set("likelihood", LinearGaussian())
        one_of("decoder", self.decoder, "likeliest", "least-squares", "ridge")

    def program(self, data: ModelData) -> tuple[Array, Array]:
        """Sample the linear-Gaussian IBP's NumPyro sites, and return the values of X and Z.

        ``Supervised.__call__`` then adds the triplets' factor on Z.
        """
        alpha = hyperpriors.sample("alpha", self.alpha)
        likelihood = self.resolved_likelihood.generative_model(self.layout(data.item))
        features = sample_features(likelihood.feature, self.truncation, data.item)
        with numpyro.plate("columns", self.truncation):
            log_sticks = sample_sticks(alpha)
            with numpyro.plate("rows", data.rows):
                z = sample_presence(log_sticks)
        total = (z.astype(features.dtype) @ features).reshape(data.rows, *data.item)
        return sample_data(likelihood.observe(total), data), z

    def encoder(
        self,
        x: np.ndarray,
        supervision: Supervision,
        sites: Arrays,
        codes: np.ndarray,
        near: np.ndarray,
    ) -> dict[str, np.ndarray]:
        if "unit_rows" in best_scaling(x, True, False, supervision):
            return self._by_direction(unit_rows(x.astype(float)), codes, supervision.known)
        seen = np.ma.masked_invalid(x)
        noise = self.noise_in(sites)
        fill = seen.mean(0, float).filled(0)
        spans = seen.ptp(0).astype(float).filled(0)
        gain = np.ones(len(fill)) / noise
        if np.ndim(noise) and spans.any():
            # A column that hardly varied in training has a tiny noise, and would decide alone in
            # a new row where it does vary. So none is trusted more than usual for its range.
            usual = np.sqrt(np.mean((noise[spans > 0] / spans[spans > 0]) ** 2))
            gain = (spans > 0) / np.maximum(noise, usual * spans)
        return self.under({"fill": fill, "low": fill, "gain": gain}, sites, codes)

    def _by_direction(
        self, x: np.ndarray, codes: np.ndarray, known: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Build a hash encoder that ignores a row's length, for data whose lengths vary widely.

        The model's own features are those of the few longest rows. So the offset, the features and
        the noise are fitted again to the rows' directions, by least squares on their codes.

        Args:
            x: the flat training rows, all scaled to one length.
            codes: (rows, bits), the posterior mean of Z.
            known: which rows are in some triplet. Only those enter the regression.
        """
        fill = np.ma.masked_invalid(x).mean(0).filled(0)
        centred = np.nan_to_num(x - fill)[known]
        design = np.c_[codes, np.ones(len(x))][known]
        solved = ridge_solution(design, centred)
        noise = (centred - design @ solved).std(0)
        scaling = {"fill": fill, "low": fill, "gain": 1 / noise.clip(noise.mean() / 4 + 1e-12)}
        encoder = self.under(scaling, {"offset": fill + solved[-1], "features": solved[:-1]}, codes)
        return encoder | {"unit_rows": np.array(1)}

    def noise_in(self, sites: Arrays) -> np.ndarray:
        """The noise's standard deviation σx: its value in ``sites``, or the model's fixed value."""
        return np.asarray(sites.get("noise", cast(LinearGaussian, self.likelihood).noise))

    def under(self, encoder: Arrays, sites: Arrays, codes: np.ndarray) -> dict[str, np.ndarray]:
        if "unit_rows" in encoder:  # it follows no draw's sites
            return dict(encoder)
        gain = encoder["gain"]
        offset = (np.ravel(sites.get("offset", 0)) - encoder["low"]) * gain
        features = sites["features"].reshape(-1, len(gain)) * gain
        if self.decoder == "least-squares":
            weights = np.linalg.pinv(features)
            return {**encoder, "weights": weights, "bias": -offset @ weights - 0.5}
        if self.decoder == "ridge":
            weights, bias = shrunk_codes(features, codes)
            return {**encoder, "weights": weights, "bias": bias - offset @ weights - 0.5}
        distinct, counts = np.unique(codes > 0.5, axis=0, return_counts=True)
        priors = np.log(counts) - ((distinct @ features) ** 2).sum(1) / 2
        linear = {"weights": features.T, "bias": -features @ offset}
        return {**encoder, **linear, "codes": distinct, "code_bias": priors}


def shrunk_codes(features: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (pixels, bits) weights and the biases of the best linear predictor of a row's bits.

    It is their posterior mean if they are normal, with the mean and covariance of the training
    rows' ``codes``. Least squares alone gives a bit with a faint feature values far beyond 0 and 1.

    Args:
        features: (bits, pixels), in units of the noise.
        codes: (rows, bits).
    """
    mean = codes.mean(0)
    covariance = (codes - mean).T @ (codes - mean) / len(codes)
    system = np.eye(len(features)) + covariance @ features @ features.T
    weights = features.T @ np.linalg.solve(system, covariance)
    return weights, mean - mean @ features @ weights


def ridge_solution(design: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The coefficients of a ridge regression of x on the design, with a penalty of 1."""
    return np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ x)
