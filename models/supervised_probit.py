"""The supervised IBP's linear probit model (Quadrianto and others, 2013), in which X makes Z."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special
from jax import Array

from ibpzoo.inference.data.padding import padded_shape, widened
from ibpzoo.inference.data.tiling import tiled
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.kernels.embedded import Embedded
from ibpzoo.inference.numerics.gaussian_tails import log_cdf, quantile
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.supervised import probit
from ibpzoo.inference.supervised.codes import BIT_WEIGHTS, MANY
from ibpzoo.inference.supervised.gradient import likeliest_coefficients
from ibpzoo.inference.supervised.probit import SCALE, ProbitPrior
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.truncation import default_size
from ibpzoo.models.common.value import Named
from ibpzoo.models.likelihoods.covariates import Covariates
from ibpzoo.models.likelihoods.likelihood import Likelihood, Units
from ibpzoo.models.model import as_floats, sample_sticks, whole_number
from ibpzoo.models.supervised import Arrays, Supervised, one_of
from ibpzoo.models.supervision.basis import LIFT, ROWS_AT_ONCE, basis_for, points_of, project
from ibpzoo.models.supervision.decoding import Ridge, by_class, linear_part, steadied
from ibpzoo.models.supervision.labels import Supervision
from ibpzoo.system.errors import InputError

USUAL_SCALE = 4.0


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
        decoder: how a row is hashed. "probit" takes the sign of the mean margin, as the poster
            does. "steadied" averages it with a ridge regression on the rows' mean codes, and takes
            the likeliest class's code where that retrieves better. coefficient_scale: σg, for
            features with a mean square length of 1: a number, a NumPyro distribution, or None for
            LogNormal(log 4, 1). weights: each bit's weight: a number, a NumPyro distribution, or
            None for Gamma(1, 1). strength: the power of the triplets' likelihood. None lets ``fit``
            match it to the code's length, and means 1 anywhere else. slip: η, the chance that a
            triplet was ordered by a coin. triplets_per_row: how many are drawn for each row that
            has a label. neighbourhood: the share of the triplets, and of the bits, that follow
            distances in X and not the labels. With 0.5, rows are ranked within a class, and in
            classes never seen. alpha: α: a number, a NumPyro distribution, or None for
            Exponential(1). max_features: the budget of new bits. With None, ``fit`` allows 64.
    """

    likelihood: Likelihood | None = dataclasses.field(default=None, init=False, repr=False)
    _: dataclasses.KW_ONLY
    kernel: str = "rbf"
    anchors: int = 1000
    decoder: str = "steadied"
    coefficient_scale: Setting = USUAL_SCALE
    _basis: Named | None = dataclasses.field(default=None, repr=False)
    """Resolved from the data. Every fit makes its own."""

    @property
    def unjudged(self) -> tuple[str, ...]:
        return ("alpha",)  # here it mostly says how deep the unused sticks lie

    @property
    def resists_outliers(self) -> bool:
        return True

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("kernel", self.kernel, "rbf", "linear")
        one_of("decoder", self.decoder, "steadied", "probit")
        self._set("anchors", whole_number("anchors", self.anchors, 2))
        self._set(SCALE, hyperpriors.checked(SCALE, self.coefficient_scale))
        hyperpriors.shape_of(SCALE, self.coefficient_scale, ())
        self._set("likelihood", Covariates())

    def _generate(self, X: Any, shape: tuple[int, ...] | None) -> tuple[Array, Array]:
        if X is None:
            raise InputError("SupervisedProbitIBP has no model of X, only of Z given X. Give it X.")
        xp: Any = jnp if isinstance(X, jax.core.Tracer) else np
        X = xp.asarray(self.screened(as_floats(X)), float)
        model = self.resolved(X, X.shape[1:])
        features = jnp.asarray(project(model.basis, X.reshape(len(X), -1), xp))
        size = model.max_features or default_size()

        alpha = hyperpriors.sample("alpha", model.alpha)
        prior = dist.Normal(0.0, hyperpriors.sample(SCALE, model.coefficient_scale))
        with numpyro.plate_stack("coefficient_axis", (size, features.shape[1])):
            coefficients = jnp.asarray(numpyro.sample("coefficients", prior))
        with numpyro.plate("columns", size):
            margins = features @ coefficients.T + quantile(sample_sticks(alpha))
            with numpyro.plate("rows", len(X)):
                odds = log_cdf(margins) - log_cdf(-margins)
                z = jnp.asarray(numpyro.sample("Z", dist.Bernoulli(logits=odds)))
        return z, z

    def sweep(self, problem: Problem) -> Sweep:
        regression = probit.UTILITIES if problem.data.n >= MANY else probit.REGRESSION
        return Sweep(
            (regression, probit.COEFFICIENT_SCALE, BIT_WEIGHTS), probit.scan_probit, matched=False
        )

    def embedded(self, problem: Problem) -> Embedded:
        moves = probit.COEFFICIENTS, probit.COEFFICIENT_SCALE, BIT_WEIGHTS
        return Embedded(
            probit.offer_bit, probit.probit_ratio, probit.scan_probit, moves, sparse=False
        )

    @property
    def basis(self) -> Named:
        """The arrays that define φ. There are none until the model is resolved."""
        return self._basis or Named(())

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        model, scale = self if self._basis else self._with_basis(X, None), self.coefficient_scale
        scale = dist.LogNormal(math.log(USUAL_SCALE), 1.0) if scale is None else scale
        return dataclasses.replace(model, alpha=self._alpha_prior(), coefficient_scale=scale)

    def prepared(self, X: np.ndarray, supervision: Supervision) -> Self:
        return Supervised.prepared(self._with_basis(X, supervision), X, supervision)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        return {} if isinstance(self.coefficient_scale, float) else params

    def own_bytes(self, rows: int, pixels: int) -> float:
        width = min(rows, self.anchors) if self.kernel == "rbf" else pixels
        return width * (9 * rows + 40 * min(rows, ROWS_AT_ONCE) + 40 * min(rows, width))

    def problem(self, X: np.ndarray, units: Units, mesh: Any = None, pad: bool = False) -> Problem:
        features = self.features_for(self.screened(X))
        rows, columns = padded_shape(len(X), features.shape[1], self.cell_cost(X.shape[1:]))
        data = (
            tiled(features, rows=rows, columns=columns)
            if pad and mesh is None
            else tiled(features, mesh=mesh)
        )
        squares = np.einsum("ij,ij->j", features, features, dtype=np.float64).astype(np.float32)
        alpha, scale = hyperpriors.hyper(self.alpha), hyperpriors.hyper(self.coefficient_scale)
        prior = ProbitPrior(alpha, scale, widened(squares, data.spare))
        terms = self.resolved_likelihood.terms(units, self.layout(X.shape[1:]))
        return Problem(data, terms, Identity(data.pixels), prior)

    def feature_site(
        self, features: np.ndarray, item: tuple[int, ...], units: Units
    ) -> dict[str, np.ndarray]:
        return {"coefficients": features}

    def features_of(self, sites: Arrays) -> np.ndarray:
        """The change in X that goes with a rise of one standard deviation in each bit's margin."""
        coefficients = sites["coefficients"]
        variances, covariances = (
            self.basis[name].astype(coefficients.dtype) for name in ("variances", "covariances")
        )
        spread = np.sqrt(coefficients**2 @ variances)[..., None]
        return coefficients / np.maximum(spread, 1e-30) @ covariances

    def started(self, problem: Problem, z: np.ndarray, known: np.ndarray, steps: int) -> State:
        data, prior = problem.data, cast(ProbitPrior, problem.prior)
        scale = prior.coefficient_scale.permitted(jnp.float32(USUAL_SCALE))
        used = np.count_nonzero(z, axis=1) > 0
        has, given = data.pad(z), data.pad(known)
        coefficients, bias = jax.device_get(
            likeliest_coefficients(problem, has, given, scale, steps)
        )
        coefficients = (coefficients * used[:, None]).astype(np.float32)
        bias = np.where(used, bias.clip(max=probit.MOST_BIAS / 2), -3 * float(scale) - 3)
        guessed = coefficients @ np.asarray(data.x).T + bias[:, None] > 0
        fields: Any = {
            "alpha": problem.prior.alpha.permitted(jnp.float32(1)),
            "log_sticks": scipy.special.log_ndtr(bias).astype(np.float32),
            "features": coefficients,
            "offset": np.zeros(0, np.float32),
            "z": np.where(given, has, guessed & (np.arange(data.padded) < data.n)),
            "r": np.zeros((len(has), 1), np.int8),
            "params": {SCALE: scale},
            "statistics": np.float32(0),
            "types": np.zeros(len(z), np.int32),
        }
        return State(**fields)

    def encoder(
        self,
        x: np.ndarray,
        supervision: Supervision,
        sites: Arrays,
        codes: np.ndarray,
        near: np.ndarray,
    ) -> dict[str, np.ndarray]:
        first, known = {k: a for k, a in self.basis.items() if k in LIFT}, supervision.known
        if self.decoder != "steadied" or not len(near):
            return self.under(first, sites, codes)
        x, codes, classes = x if known.all() else x[known], codes[known], supervision.classes[known]
        earlier = supervision.earlier
        ridge = Ridge(self.features_for(x), None if earlier is None else earlier.shares[known])
        margins = steadied(ridge, codes, classes, sites)
        if near.any():
            return self._with_linear(first, margins, ridge, x, codes, near)
        if classes.min() >= 0:
            decoded = by_class(
                ridge, codes, classes, margins, supervision.base[known], earlier is not None
            )
            if decoded is not None:
                return self.under(first, decoded[0], codes) | decoded[1]
        return self.under(first, margins, codes)

    def points(self, X: np.ndarray) -> np.ndarray:
        pieces = np.array_split(X.reshape(len(X), -1), -(-len(X) // ROWS_AT_ONCE))
        return np.concatenate([points_of(self.basis, rows).astype(np.float32) for rows in pieces])

    def _with_linear(
        self,
        first: Arrays,
        margins: Arrays,
        ridge: Ridge,
        x: np.ndarray,
        codes: np.ndarray,
        near: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Far from every anchor a kernel says nothing. So the bits that follow distances also have
        a part that is linear in the points."""
        weights, bias = linear_part(
            self.points(x), codes[:, near], ridge.sizes(margins["coefficients"][near])
        )
        encoder = self.under(first, margins, codes)
        linear = np.zeros((len(weights), len(near)))
        linear[:, near] = weights
        encoder["bias"][near] += bias
        if "anchors" not in encoder:
            return encoder | {"weights": encoder["weights"] + linear}
        return encoder | {"linear": linear}

    def under(self, encoder: Arrays, sites: Arrays, codes: np.ndarray) -> dict[str, np.ndarray]:
        weights = self.basis["projection"] @ sites["coefficients"].T.astype(np.float64)
        return {**encoder, "weights": weights, "bias": sites["bias"] - self.basis["mean"] @ weights}

    def features_for(self, x: np.ndarray) -> np.ndarray:
        """φ of some rows."""
        features = np.empty((len(x), self.basis["projection"].shape[1]), np.float32)
        for start in range(0, len(x), ROWS_AT_ONCE):
            rows = x[start : start + ROWS_AT_ONCE]
            features[start : start + len(rows)] = project(self.basis, rows.reshape(len(rows), -1))
        return features

    def _with_basis(self, X: Any, supervision: Supervision | None) -> Self:
        if X is None or isinstance(X, jax.core.Tracer):
            raise InputError(
                "SupervisedProbitIBP needs the values of X to make its features. Pass X as a "
                "constant, not a traced argument, or use the model of a fit."
            )
        x, anchors = np.asarray(X), self.anchors if self.kernel == "rbf" else None
        basis = basis_for(x.reshape(len(x), -1), x.ndim == 2, anchors, supervision)
        return dataclasses.replace(self, _basis=basis)
