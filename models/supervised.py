"""What the two supervised models share: the triplets' factor on Z."""

from __future__ import annotations

import abc
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.inference.numerics.triplets import log_probability, sides
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.model import Model
from ibpzoo.models.supervision.basis import lift, scaling_for
from ibpzoo.models.supervision.labels import Supervision, as_bits, as_triplets
from ibpzoo.system.errors import InputError

Arrays = Mapping[str, np.ndarray]

MOST_NEIGHBOURHOOD = 0.9

STRENGTH_PER_BIT = 12.0
"""The default strength is this many times the bits in the code, over the triplets for each row.

One bit of many barely changes A/(A + B). Without a strength that grows to match, rows drift to
whatever X suggests.
"""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Supervised(Model):
    """A model of Z, times the likelihood of triplets (i, j, l) in which row i prefers j to l.

    With the base bits and the new ones side by side::

        A = the weight of the bits where i agrees with j, and not with l
        B = the same with j and l swapped
        factor: (slip / 2 + (1 - slip) · A / (A + B)) ** strength,  with 0 / 0 = ½
    """

    _: dataclasses.KW_ONLY
    weights: Setting = 1.0
    strength: float | None = None
    slip: float = 0.02
    triplets_per_row: int = 10
    neighbourhood: float = 0.0

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._set("weights", hyperpriors.checked("weights", self.weights))
        hyperpriors.shape_of("weights", self.weights, ())
        self._set("slip", hyperpriors.checked("slip", self.slip, 1, learned=False))
        if self.strength is not None:
            self._set("strength", hyperpriors.checked("strength", self.strength, learned=False))
        self._set("triplets_per_row", whole_number("triplets_per_row", self.triplets_per_row, 1))
        share = self.neighbourhood
        if not isinstance(share, numbers.Real) or not 0 <= float(share) <= MOST_NEIGHBOURHOOD:
            raise InputError(
                f"neighbourhood must be a share from 0 to {MOST_NEIGHBOURHOOD}, not {share!r}. "
                "Try 0.5."
            )
        self._set("neighbourhood", float(share))

    def __call__(
        self,
        X: Any = None,
        *,
        triplets: Any = None,
        base_codes: Any = None,
        shape: tuple[int, ...] | None = None,
    ) -> Array:
        """The generative model, with the factor of any ``triplets``."""
        with SiteRecorder(self, X=X, shape=shape, triplets=triplets, base_codes=base_codes):
            result, z = self._run(X, shape)
            self._prefer(z, triplets, base_codes)
        return result

    def _prefer(self, z: Array, triplets: Any, base_codes: Any) -> None:
        """The sites ``bit_weights`` and ``triplets``."""
        base = jnp.zeros((len(z), 0), bool) if base_codes is None else base_codes
        if not isinstance(base, jax.core.Tracer):
            base = as_bits("base_codes", base, len(z))
        bits = jnp.concatenate([base > 0, z > 0], 1)
        weights = hyperpriors.sample("bit_weights", self._weight_prior(), bits.shape[1:])
        if triplets is not None:
            if not isinstance(triplets, jax.core.Tracer):
                triplets = as_triplets(triplets, len(z))
            a, b = ((side * weights).sum(1) for side in sides(*bits[triplets.T]))
            each = log_probability(a, b, self.slip)
            numpyro.factor("triplets", (self.strength or 1.0) * each.sum())

    @property
    def reserved_names(self) -> tuple[str, ...]:
        return "coefficients", "coefficient_scale", "basis", "bit", "bit_weights", "mean", "sd"

    def as_asked(self, resolved: Self) -> Self:
        return self

    def open_choices(self, item: tuple[int, ...], asked: Self) -> tuple[str, ...]:
        return ()  # it has no search to judge them by

    def features_of(self, sites: Arrays) -> np.ndarray:
        """What ``Fit.features`` shows for each bit, from the sites of one draw or of many."""
        return sites["features"]

    def prepared(self, X: np.ndarray, supervision: Supervision) -> Self:
        """A copy whose defaults are resolved for a fit of this data under this supervision."""
        return self.resolved(X, X.shape[1:]).weighted()

    def points(self, X: np.ndarray) -> np.ndarray:
        """The rows as points, whose distances a prepared model's ``neighbourhood`` follows."""
        x = X.reshape(len(X), -1)
        return lift(scaling_for(x, X.ndim == 2), x).astype(np.float32)

    def near_bits(self, size: int) -> int:
        """How many of ``size`` bits, the last ones, begin by following distances between rows."""
        return min(round(self.neighbourhood * size), size - 1)

    def weighted(self) -> Self:
        """A copy with the default prior of the weights, if None stands for it."""
        return self.replace(weights=self._weight_prior())

    def strengthened(self, supervision: Supervision, new_bits: int) -> Self:
        """A copy with the default strength for a code of this length, if it has none."""
        bits = max(supervision.base.shape[1] + new_bits, 1)
        default = STRENGTH_PER_BIT * bits * int(supervision.known.sum()) / len(supervision.triplets)
        return self.replace(strength=self.strength or default)

    @abc.abstractmethod
    def encoder(
        self,
        x: np.ndarray,
        supervision: Supervision,
        sites: Arrays,
        codes: np.ndarray,
        near: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """The arrays that hash a row, from the flat training rows and the posterior means.

        Each site's columns are the reported bits. ``codes`` is the mean of Z, and ``near`` marks
        the bits that began by following distances.
        """

    @abc.abstractmethod
    def under(self, encoder: Arrays, sites: Arrays, codes: np.ndarray) -> dict[str, np.ndarray]:
        """An encoder that prepares rows as this one does, but then follows one draw's sites."""

    def _weight_prior(self) -> Setting:
        return dist.Gamma(1.0, 1.0) if self.weights is None else self.weights
