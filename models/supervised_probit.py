"""The supervised IBP's linear probit model (Quadrianto and others), in which X makes Z."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special
from jax import Array

from ..inference import probit
from ..inference.embedded import Embedded
from ..inference.gaussian_tails import log_cdf, quantile
from ..inference.identity import Identity
from ..inference.padding import padded_shape, widened
from ..inference.probit import SCALE, ProbitTerms
from ..inference.search.gradient import likeliest_coefficients
from ..inference.state import Problem, State
from ..inference.supervised import draw_weights
from ..inference.sweep import Kernels
from ..inference.tiling import tiled
from . import priors
from .basis import LIFT, basis_for, project
from .likelihood import Layout, Likelihood, Story, Units
from .model import DEFAULT_SIZE, sample_sticks, whole_number, with_gaps
from .priors import Setting
from .supervised import Arrays, Supervised, one_of
from .supervision import Supervision
from .value import Named

USUAL_SCALE = 4.0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Probit(Likelihood):
    """The link from X to Z. It stands where the other models have a likelihood of X."""

    coefficient_scale: Setting = None
    by_pixel: ClassVar[bool] = False
    legend: ClassVar[str] = "Values are what goes with a bit's being on, and not what decides it."

    def resolved(self, X: Any, layout: Layout) -> Probit:
        if self.coefficient_scale is None:
            return Probit(dist.LogNormal(math.log(USUAL_SCALE), 1.0))
        return self

    def story(self, layout: Layout) -> Story:
        return Story(dist.Normal(0.0, priors.sample(SCALE, self.coefficient_scale)), None)

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        """The basis removes the units. These serve only to show the bits in the data's terms."""
        x = np.ma.masked_invalid(X.reshape(len(X), -1).astype(np.float64))
        spread = x.std(0).filled(0)
        return Units(x.mean(0).filled(0), np.where(spread > 0, spread, 1))

    def terms(self, units: Units, layout: Layout) -> Any:
        return ProbitTerms(priors.hyper(self.coefficient_scale), None)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        return {} if isinstance(self.coefficient_scale, float) else params


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SupervisedProbitIBP(Supervised):
    """The LPM: a hash code whose bits are probit regressions on X, and keep neighbours near.

    With φ the features of a row, and the triplets' factor of ``Supervised``::

        breaks[k] ~ Exponential(alpha),  sticks[k] = exp(-breaks[0] - ... - breaks[k])
        coefficients[k] ~ Normal(0, coefficient_scale)
        Z[n, k] ~ Bernoulli(Φ(φ(X[n]) · coefficients[k] + Φ⁻¹(sticks[k])))

    Args:
        kernel: "rbf" for Gaussian-kernel features, whose settings ``fit`` chooses, or "linear".
        anchors: the most training rows that the kernel compares a row with.
        decoder: how a row is hashed. "probit" takes the sign of the mean margin, as the poster
            does. "steadied" first averages it with a ridge regression on the rows' mean codes.
        coefficient_scale: σg, for features with a mean square length of 1: a number, a NumPyro
            distribution, or None for LogNormal(log 4, 1).
        weights: each bit's weight: a number, a NumPyro distribution, or None for Gamma(1, 1).
        strength: the power of the triplets' likelihood. None lets ``fit`` match it to the code's
            length, and means 1 anywhere else.
        slip: η, the chance that a triplet was ordered by a coin.
        triplets_per_row: how many are drawn for each row that has a label.
        alpha: α: a number, a NumPyro distribution, or None for Exponential(1).
        max_features: the budget of new bits. With None, ``fit`` allows 64.
    """

    likelihood: Likelihood | None = dataclasses.field(default=None, init=False, repr=False)
    _: dataclasses.KW_ONLY
    kernel: str = "rbf"
    anchors: int = 1000
    decoder: str = "steadied"
    coefficient_scale: Setting = USUAL_SCALE
    _basis: Named | None = dataclasses.field(default=None, repr=False)
    """Resolved from the data. Every fit makes its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("kernel", self.kernel, "rbf", "linear")
        one_of("decoder", self.decoder, "steadied", "probit")
        self._set("anchors", whole_number("anchors", self.anchors, 2))
        self._set(SCALE, priors.checked(SCALE, self.coefficient_scale))
        priors.shape_of(SCALE, self.coefficient_scale, ())
        self._set("likelihood", Probit(self.coefficient_scale))

    def _story(self, X: Any, shape: tuple[int, ...] | None) -> tuple[Array, Array]:
        if X is None:
            raise ValueError("SupervisedProbitIBP has no model of X, only of Z given X. Give it X.")
        xp: Any = jnp if isinstance(X, jax.core.Tracer) else np
        X = xp.asarray(with_gaps(X), float)
        model = self.resolved(X, X.shape[1:])
        assert model.likelihood is not None
        features = jnp.asarray(project(model.basis, X.reshape(len(X), -1), xp))
        size = model.max_features or DEFAULT_SIZE

        alpha = priors.sample("alpha", model.alpha)
        prior = model.likelihood.story(model.layout(X.shape[1:])).feature
        with numpyro.plate_stack("coefficient_axis", (size, features.shape[1])):
            coefficients = jnp.asarray(numpyro.sample("coefficients", prior))
        with numpyro.plate("columns", size):
            margins = features @ coefficients.T + quantile(sample_sticks(alpha))
            with numpyro.plate("rows", len(X)):
                odds = log_cdf(margins) - log_cdf(-margins)
                z = jnp.asarray(numpyro.sample("Z", dist.Bernoulli(logits=odds)))
        return z, z

    def kernels(self, problem: Problem) -> Kernels:
        moves = probit.draw_regression, probit.draw_scale, draw_weights
        return Kernels(probit.scan_probit, moves, probit.log_joint)

    def embedded(self, problem: Problem) -> Embedded:
        moves = probit.draw_slopes, probit.draw_scale, draw_weights
        return Embedded(
            probit.offer_bit, probit.probit_ratio, probit.scan_probit, moves, sparse=False
        )

    @property
    def basis(self) -> Named:
        """The arrays that define φ, once the model is resolved."""
        assert self._basis is not None
        return self._basis

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        model = self if self._basis else self._with_basis(X, None)
        return dataclasses.replace(
            model,
            alpha=self._alpha_prior(),
            coefficient_scale=Probit(self.coefficient_scale)
            .resolved(X, self.layout(item))
            .coefficient_scale,
        )

    def prepared(self, X: np.ndarray, supervision: Supervision) -> Self:
        return Supervised.prepared(self._with_basis(X, supervision), X, supervision)

    def problem(self, X: np.ndarray, units: Units, mesh: Any = None, pad: bool = False) -> Problem:
        assert self.likelihood is not None
        features = self._features(X)
        rows, columns = padded_shape(len(X), features.shape[1], self.cell_cost(X.shape[1:]))
        data = tiled(features, rows=rows, columns=columns) if pad else tiled(features)
        squares = np.einsum("ij,ij->j", features, features, dtype=np.float64).astype(np.float32)
        terms: Any = self.likelihood.terms(units, self.layout(X.shape[1:]))
        terms = terms._replace(squares=widened(squares, data.spare))
        return Problem(data, terms, Identity(data.pixels), priors.hyper(self.alpha))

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
        data, terms = problem.data, cast(ProbitTerms, problem.likelihood)
        scale = terms.coefficient_scale.permitted(jnp.float32(USUAL_SCALE))
        used = np.count_nonzero(z, axis=1) > 0
        has, given = data.pad(z), data.pad(known)
        coefficients, bias = jax.device_get(
            likeliest_coefficients(problem, has, given, scale, steps)
        )
        coefficients = (coefficients * used[:, None]).astype(np.float32)
        bias = np.where(used, bias.clip(max=probit.MOST_BIAS / 2), -3 * float(scale) - 3)
        guessed = coefficients @ np.asarray(data.x).T + bias[:, None] > 0
        fields: Any = {
            "alpha": problem.alpha.permitted(jnp.float32(1)),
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
        self, x: np.ndarray, supervision: Supervision, sites: Arrays, codes: np.ndarray
    ) -> dict[str, np.ndarray]:
        if self.decoder == "steadied":
            known = supervision.known
            classes = supervision.classes[known]
            sites = _steadied(self._features(x[known]), codes[known], classes, sites)
        return self.under({k: a for k, a in self.basis.items() if k in LIFT}, sites, codes)

    def under(self, encoder: Arrays, sites: Arrays, codes: np.ndarray) -> dict[str, np.ndarray]:
        weights = self.basis["projection"] @ sites["coefficients"].T.astype(np.float64)
        return {**encoder, "weights": weights, "bias": sites["bias"] - self.basis["mean"] @ weights}

    def _features(self, x: np.ndarray) -> np.ndarray:
        pieces = np.array_split(x.reshape(len(x), -1), -(-len(x) // 4096))
        return np.concatenate([project(self.basis, rows).astype(np.float32) for rows in pieces])

    def _with_basis(self, X: Any, supervision: Supervision | None) -> Self:
        if X is None or isinstance(X, jax.core.Tracer):
            raise ValueError(
                "SupervisedProbitIBP needs the values of X to make its features. Pass X as a "
                "constant, not a traced argument, or use the model of a fit."
            )
        x, anchors = np.asarray(X), self.anchors if self.kernel == "rbf" else None
        basis = basis_for(x.reshape(len(x), -1), x.ndim == 2, anchors, supervision)
        return dataclasses.replace(self, _basis=basis)


def _steadied(
    features: np.ndarray, codes: np.ndarray, classes: np.ndarray, sites: Arrays
) -> Arrays:
    """The mean of each bit's probit margin and of a ridge regression on its code, equally scaled.

    A probit fit rests on the few rows near its boundary, and a ridge regression on them all. The
    first retrieves better when classes overlap, and the second when a few rows make clean ones.
    Both would give a small class's new rows a large one's bits, so the margins are then moved
    halfway to the mean that they would have if the classes were of one size.
    """
    middle, targets = features.mean(0, float), 2 * codes - 1
    centred = features - middle
    gram = centred.T @ centred + np.eye(len(middle)) / USUAL_SCALE**2
    ridge = np.linalg.solve(gram, centred.T @ targets).T
    own, other = ((centred @ g.T).std(0) for g in (sites["coefficients"], ridge))
    ratio = own / np.maximum(other, 1e-12)
    coefficients = (sites["coefficients"] + ratio[:, None] * ridge) / 2
    bias = (sites["bias"] + ratio * (targets.mean(0) - ridge @ middle)) / 2
    even = np.average(centred, 0, 1 / np.bincount(classes + 1)[classes + 1])
    return {"coefficients": coefficients, "bias": bias + coefficients @ even / 2}
