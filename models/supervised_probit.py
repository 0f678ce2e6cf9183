"""The supervised IBP's linear probit model (Quadrianto and others, 2013), in which X makes Z."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.inference.numerics.gaussian_tails import log_cdf, quantile
from ibpzoo.inference.supervised.probit import SCALE
from ibpzoo.models.columns.tables import as_floats
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import one_of, whole_number
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.value import Named
from ibpzoo.models.likelihoods.likelihood import Likelihood
from ibpzoo.models.likelihoods.unmodelled import Unmodelled
from ibpzoo.models.sites.data import ModelData
from ibpzoo.models.sites.features import PRESENCE, sample_sticks
from ibpzoo.models.supervised import Arrays, Supervised
from ibpzoo.models.supervision import geometry
from ibpzoo.models.supervision.basis import LIFT, ROWS_AT_ONCE, basis_for, points_of, project
from ibpzoo.models.supervision.decoding import PENALTY, Ridge, by_class, linear_part, steadied
from ibpzoo.models.supervision.labels import Supervision
from ibpzoo.system.errors import InputError

USUAL_SCALE = 4.0
"""The default ``coefficient_scale``, and the median of its prior when that is None."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SupervisedProbitIBP(Supervised):
    """The LPM: a hash code whose bits are probit regressions on X, and keep neighbours near.

    With φ the features of a row, and the triplets' factor of ``Supervised``::

        breaks[k] ~ Exponential(alpha),  sticks[k] = exp(-breaks[0] - ... - breaks[k])
        coefficients[k] ~ Normal(0, coefficient_scale)
        Z[n, k] ~ Bernoulli(Φ(φ(X[n]) · coefficients[k] + Φ⁻¹(sticks[k])))

    Args:
        kernel: "rbf" for Gaussian-kernel features, whose settings ``fit`` chooses, or "linear".
        anchors: the most points that the kernel compares a row with. Each is a blend of several
            training rows.
        square_roots: whether the kernel may compare the square roots of values, which suit counts
            and histograms. It does so only if that better predicts rows that are left out.
        decoder: how a row is hashed. "probit" takes the sign of the mean margin, as the poster
            does. "steadied" averages it with a ridge regression on the rows' mean codes, and takes
            the likeliest class's code where that retrieves better.
        coefficient_scale: σg, for features with a mean square length of 1: a number, a NumPyro
            distribution, or None for LogNormal(log 4, 1).
        weights: each bit's weight: a number, a NumPyro distribution, or None for Gamma(1, 1).
            If weights are learned, the number of bits comes from the posterior too.
        strength: the power of the triplets' likelihood. None lets ``fit`` match it to the code's
            length, and means 1 anywhere else.
        slip: η, the chance that a triplet was ordered by a coin.
        triplets_per_row: how many are drawn for each row that has a label.
        neighbourhood: the share of the triplets, and of the bits, that follow distances in X and
            not the labels. With None, the triplets follow the labels, and the steadied decoder
            adds a row's position to every bit. That ranks rows within a class, and in classes
            never seen. With 0, a row's code says only its class.
        alpha: α: a number, a NumPyro distribution, or None for Exponential(1).
        max_features: the budget of new bits. With None, ``fit`` allows 64.
    """

    likelihood: Likelihood | None = dataclasses.field(default=None, init=False, repr=False)
    _: dataclasses.KW_ONLY
    kernel: str = "rbf"
    anchors: int = 1000
    square_roots: bool = True
    decoder: str = "steadied"
    coefficient_scale: Setting = USUAL_SCALE
    _basis: Named | None = dataclasses.field(default=None, init=False, repr=False)
    """The arrays that define the feature map φ. Every fit makes its own from the data."""

    family: ClassVar[str] = "probit code"

    @property
    def resists_outliers(self) -> bool:
        return True

    def _check_arguments(self) -> None:
        super()._check_arguments()
        one_of("kernel", self.kernel, "rbf", "linear")
        one_of("decoder", self.decoder, "steadied", "probit")
        if not isinstance(self.square_roots, bool):
            raise TypeError(f"square_roots must be True or False, not {self.square_roots!r}.")
        self._set("anchors", whole_number("anchors", self.anchors, 2))
        self._set(SCALE, hyperpriors.checked(SCALE, self.coefficient_scale))
        hyperpriors.shape_of(SCALE, self.coefficient_scale, ())
        self._set("likelihood", Unmodelled())

    def program(self, data: ModelData) -> tuple[Array, Array]:
        """Sample the probit model's NumPyro sites, all but the triplets' factor, and return (Z, Z).

        X is given and not modelled, so Z takes its place in the result.
        """
        xp: Any = jnp if isinstance(data.X, jax.core.Tracer) else np
        features = jnp.asarray(project(self.basis, data.X.reshape(data.rows, -1), xp))

        alpha = hyperpriors.sample("alpha", self.alpha)
        prior = dist.Normal(0.0, hyperpriors.sample(SCALE, self.coefficient_scale))
        with numpyro.plate_stack("coefficient_axis", (self.truncation, features.shape[1])):
            coefficients = jnp.asarray(numpyro.sample("coefficients", prior))
        with numpyro.plate("columns", self.truncation):
            margins = features @ coefficients.T + quantile(sample_sticks(alpha))
            with numpyro.plate("rows", data.rows):
                odds = log_cdf(margins) - log_cdf(-margins)
                presence = dist.Bernoulli(logits=odds)
                z = jnp.asarray(numpyro.sample("Z", presence, infer={**PRESENCE}))
        return z, z

    def _run(self, X: Any, shape: tuple[int, ...] | None, **given: Any) -> tuple[Array, Array]:
        if X is None:
            raise InputError("SupervisedProbitIBP has no model of X, only of Z given X. Give it X.")
        xp: Any = jnp if isinstance(X, jax.core.Tracer) else np
        return super()._run(xp.asarray(self.screened(as_floats(X)), float), shape)

    @property
    def basis(self) -> Named:
        """The named arrays that define the feature map φ. Empty until the model is resolved."""
        return self._basis or Named(())

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        model = self if self._basis else self._with_basis(X, None)
        scale = self.coefficient_scale
        scale = dist.LogNormal(math.log(USUAL_SCALE), 1.0) if scale is None else scale
        return model.replace(alpha=self._alpha_prior(), coefficient_scale=scale)

    def prepared(self, X: np.ndarray, supervision: Supervision) -> Self:
        return Supervised.prepared(self._with_basis(X, supervision), X, supervision)

    def can_follow_positions(self, supervision: Supervision) -> bool:
        # Triplets and tags say themselves who is near whom, and a base code has its own geometry.
        has_classes = supervision.classes.max() >= 0 and not supervision.base.shape[1]
        return has_classes and self.decoder == "steadied" and not self.infers_length

    def features_of(self, sites: Arrays) -> np.ndarray:
        """The change in X that goes with a rise of one standard deviation in each bit's margin."""
        coefficients = sites["coefficients"]
        variances, covariances = (
            self.basis[name].astype(coefficients.dtype) for name in ("variances", "covariances")
        )
        spread = np.sqrt(coefficients**2 @ variances)[..., None]
        return coefficients / np.maximum(spread, 1e-30) @ covariances

    def encoder(
        self,
        x: np.ndarray,
        supervision: Supervision,
        sites: Arrays,
        codes: np.ndarray,
        near: np.ndarray,
    ) -> dict[str, np.ndarray]:
        preprocessing = {name: array for name, array in self.basis.items() if name in LIFT}
        known = supervision.known
        if self.decoder != "steadied" or not len(near):
            return self.under(preprocessing, sites, codes)
        x = x if known.all() else x[known]
        codes = codes[known]
        classes = supervision.classes[known]
        earlier = supervision.earlier
        ridge = Ridge(self.features_for(x), None if earlier is None else earlier.shares[known])
        margins = steadied(ridge, codes, classes, sites)
        if near.any():
            sizes = ridge.sizes(margins["coefficients"][near])
            terms = linear_part(self.points(x), codes[:, near], sizes)
            return _with_linear(self.under(preprocessing, margins, codes), *terms, near)
        if self.neighbourhood is None:
            rows = np.random.default_rng(0).permutation(len(x))[: geometry.MOST_ROWS]
            left_out = ridge.left_out(2 * codes - 1, rows, PENALTY)
            terms = geometry.linear_terms(
                self.points(x[rows]), classes[rows], ridge.scores(margins, rows), left_out
            )
            return _with_linear(self.under(preprocessing, margins, codes), *terms, ~near)
        if classes.min() >= 0:
            decoded = by_class(
                ridge, codes, classes, margins, supervision.base[known], earlier is not None
            )
            if decoded is not None:
                return self.under(preprocessing, decoded[0], codes) | decoded[1]
        return self.under(preprocessing, margins, codes)

    def points(self, X: np.ndarray) -> np.ndarray:
        pieces = np.array_split(X.reshape(len(X), -1), -(-len(X) // ROWS_AT_ONCE))
        return np.concatenate([points_of(self.basis, rows).astype(np.float32) for rows in pieces])

    def under(self, encoder: Arrays, sites: Arrays, codes: np.ndarray) -> dict[str, np.ndarray]:
        weights = self.basis["projection"] @ sites["coefficients"].T.astype(np.float64)
        return {**encoder, "weights": weights, "bias": sites["bias"] - self.basis["mean"] @ weights}

    def features_for(self, x: np.ndarray) -> np.ndarray:
        """The regression features φ(x) of these rows, (rows, basis size), worked out in batches."""
        features = np.empty((len(x), self.basis["projection"].shape[1]), np.float32)
        for start in range(0, len(x), ROWS_AT_ONCE):
            rows = x[start : start + ROWS_AT_ONCE]
            features[start : start + len(rows)] = project(self.basis, rows.reshape(len(rows), -1))
        return features

    def _with_basis(self, X: Any, supervision: Supervision | None) -> Self:
        """A copy of the model whose feature map φ is built from the data X, which cannot be traced.

        The labels in ``supervision``, if it is given, guide the choice of the map's settings.
        """
        if X is None or isinstance(X, jax.core.Tracer):
            raise InputError(
                "SupervisedProbitIBP needs the values of X to make its features. Pass X as a "
                "constant, not a traced argument, or use the model of a fit."
            )
        x = np.asarray(X)
        anchors = self.anchors if self.kernel == "rbf" else None
        basis = basis_for(
            x.reshape(len(x), -1), x.ndim == 2, anchors, supervision, self.square_roots
        )
        return self.replace(_basis=basis)


def _with_linear(
    encoder: dict[str, np.ndarray], weights: np.ndarray, bias: np.ndarray, bits: np.ndarray
) -> dict[str, np.ndarray]:
    """A hash encoder with a term added to the margins of some bits, linear in a row's ``points``.

    Far from every anchor a kernel says nothing, and such a term still does.

    Args:
        weights, bias: the terms' (dimensions, chosen bits) weights, and their biases.
        bits: a mask of the chosen bits.
    """
    linear = np.zeros((len(weights), len(bits)))
    linear[:, bits] = weights
    encoder["bias"][bits] += bias
    if "anchors" not in encoder:
        return encoder | {"weights": encoder["weights"] + linear}
    return encoder | {"linear": linear}
