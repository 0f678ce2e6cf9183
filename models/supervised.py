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
"""The largest share of triplets and bits that may follow distances in X, and not the labels."""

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
    neighbourhood: float | None = None

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._set("weights", hyperpriors.checked("weights", self.weights))
        hyperpriors.shape_of("weights", self.weights, ())
        self._set("slip", hyperpriors.checked("slip", self.slip, 1, learned=False))
        if self.strength is not None:
            self._set("strength", hyperpriors.checked("strength", self.strength, learned=False))
        self._set("triplets_per_row", whole_number("triplets_per_row", self.triplets_per_row, 1))
        if (share := self.neighbourhood) is None:
            return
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
        """Run as a NumPyro model, with the triplets' factor on Z if there are any.

        Args:
            X: the data to condition on, or None to draw new data.
            triplets: (triplets, 3) of row numbers: a row, its neighbour, and a row that is not.
            base_codes: (rows, bits) of an existing hash code, which Z extends.
            shape: the shape of the new data, rows first. It is needed only if X is None.

        Returns:
            The value of the site ``X``, or of ``Z`` if the model only conditions on X.
        """
        with SiteRecorder(self, X=X, shape=shape, triplets=triplets, base_codes=base_codes):
            result, z = self._run(X, shape)
            self._prefer(z, triplets, base_codes)
        return result

    def _prefer(self, z: Array, triplets: Any, base_codes: Any) -> None:
        """Add the NumPyro site ``bit_weights``, and the triplets' log-likelihood as a factor.

        Args:
            z: (rows, bits) of the new bits.
            triplets: (triplets, 3) of row numbers, or None to add no factor.
            base_codes: (rows, bits) of an existing hash code that goes before z, or None.
        """
        base = jnp.zeros((len(z), 0), bool) if base_codes is None else base_codes
        if not isinstance(base, jax.core.Tracer):
            base = as_bits("base_codes", base, len(z))
        bits = jnp.concatenate([base > 0, z > 0], 1)
        weights = hyperpriors.sample("bit_weights", self._weight_prior(), bits.shape[1:])
        if triplets is not None:
            if not isinstance(triplets, jax.core.Tracer):
                triplets = as_triplets(triplets, len(z))
            for_neighbour, for_other = (
                (side * weights).sum(1) for side in sides(*bits[triplets.T])
            )
            log_probabilities = log_probability(for_neighbour, for_other, self.slip)
            numpyro.factor("triplets", (self.strength or 1.0) * log_probabilities.sum())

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
        """A copy of the model with its default priors filled in, for this data and supervision."""
        model = self.resolved(X, X.shape[1:]).weighted()
        if self.neighbourhood is None and not self.can_follow_positions(supervision):
            return model.replace(neighbourhood=0.0)
        return model

    def can_follow_positions(self, supervision: Supervision) -> bool:
        """Whether the encoder can keep neighbourhoods by itself, as ``neighbourhood=None`` asks."""
        return False

    @property
    def infers_length(self) -> bool:
        """Whether the number of bits comes from the posterior, as it does if weights are learned.

        Spare bits put a new row's mistakes right only if they all count, and learned weights would
        leave most of them with none.
        """
        return not isinstance(self.weights, float) and not self.neighbourhood

    def points(self, X: np.ndarray) -> np.ndarray:
        """The rows of X as vectors, whose distances a prepared model's ``neighbourhood`` follows.

        The result is (rows, dimensions), with missing values filled in and units removed.
        """
        x = X.reshape(len(X), -1)
        return lift(scaling_for(x, X.ndim == 2), x).astype(np.float32)

    def near_bits(self, size: int) -> int:
        """How many of ``size`` bits, the last ones, begin by following distances between rows."""
        return min(round((self.neighbourhood or 0) * size), size - 1)

    def weighted(self) -> Self:
        """A copy of the model with the default prior on the bits' weights, if they were None."""
        return self.replace(weights=self._weight_prior())

    def strengthened(self, supervision: Supervision, new_bits: int) -> Self:
        """A copy of the model with the default power of the triplets' likelihood, if it has none.

        That default grows with the code's length, which is the base bits plus ``new_bits``, and
        falls with the number of triplets for each row that is in one.
        """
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
        """Build the encoder of a finished fit: the named arrays that map a new row to its bits.

        Args:
            x: the flat training rows.
            supervision: the fit's triplets, classes and base codes.
            sites: the posterior mean of each site. Its features are the reported bits.
            codes: (rows, bits), the posterior mean of Z.
            near: which bits began by following distances between rows, and not the labels.
        """

    @abc.abstractmethod
    def under(self, encoder: Arrays, sites: Arrays, codes: np.ndarray) -> dict[str, np.ndarray]:
        """A copy of a hash encoder, with its weights and bias worked out from these sites' values.

        Args:
            encoder: the arrays that preprocess a row, which are kept.
            sites: the values of the model's sites, from one draw or their posterior means.
            codes: (rows, bits), the posterior mean of Z on the training rows.
        """

    def _weight_prior(self) -> Setting:
        """The setting of the bits' weights, or the default prior Gamma(1, 1) if it is None."""
        return dist.Gamma(1.0, 1.0) if self.weights is None else self.weights
