"""What the two supervised models share: the triplets' factor on Z."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.inference.data.padding import rounded, widened
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.supervised.blocks import blocks_of
from ibpzoo.inference.supervised.preferences import Preferences, log_probability, sides
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.model import Model, whole_number
from ibpzoo.models.supervision.basis import lift, scaling_for
from ibpzoo.models.supervision.labels import Supervision, as_bits, as_triplets
from ibpzoo.system.errors import InputError

Arrays = Mapping[str, np.ndarray]

MOST_NEIGHBOURHOOD = 0.9

GRIP = 12.0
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
    couples_rows: ClassVar[bool] = True
    copies_data: ClassVar[bool] = True
    burn_in_share: ClassVar[float] = 1 / 4
    """It starts further from its typical draws than a search would, and has no search to do."""
    draw_share: ClassVar[float] = 1 / 4
    """A hash code is passed around, and needs few draws."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
            result, z = self._generate(X, shape)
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

    def factor_sites(self, records: Any, order: Any, xp: Any) -> dict[str, Any]:
        if isinstance(self.weights, float):
            return {}
        size = records.log_sticks.shape[-1]
        base, new = records.weights[..., :-size], records.weights[..., -size:]
        return {"bit_weights": xp.concatenate([base, new[order]], -1)}

    def as_asked(self, resolved: Self) -> Self:
        return self

    def prepared(self, X: np.ndarray, supervision: Supervision) -> Self:
        """``resolved``, for a fit of this data under this supervision."""
        return self.resolved(X, X.shape[1:]).weighted()

    def points(self, X: np.ndarray) -> np.ndarray:
        """The rows as points, whose distances a prepared model's ``neighbourhood`` follows."""
        x = X.reshape(len(X), -1)
        return lift(scaling_for(x, X.ndim == 2), x).astype(np.float32)

    def near_bits(self, size: int) -> int:
        """How many of so many bits, the last ones, begin by following those distances."""
        return min(round(self.neighbourhood * size), size - 1)

    def weighted(self) -> Self:
        """A copy with the default prior of the weights, if None stands for it."""
        return dataclasses.replace(self, weights=self._weight_prior())

    def strengthened(self, supervision: Supervision, new_bits: int) -> Self:
        """A copy with the default strength for a code of this length, if it has none."""
        bits = max(supervision.base.shape[1] + new_bits, 1)
        default = GRIP * bits * int(supervision.known.sum()) / len(supervision.triplets)
        return dataclasses.replace(self, strength=self.strength or default)

    def with_factors(self, problem: Problem, supervision: Supervision) -> Problem:
        """A problem with the triplets' factor."""
        count = len(supervision.triplets)
        arrays: Any = (
            widened(
                supervision.triplets.T,
                rounded(count * problem.data.padded / problem.data.n, 5) - count,
            ),
            np.int32(count),
            problem.data.pad(supervision.base.T),
            blocks_of(supervision.triplets, supervision.sets, problem.data.padded),
            np.float32(self.slip),
            np.float32(self.strength),
        )
        preferences = Preferences(*jax.device_put(arrays), hyperpriors.hyper(self.weights))  # type: ignore[call-arg]
        return problem._replace(factors=(preferences,))

    def first_weights(self, count: int) -> Any:
        """Equal weights that the model allows."""
        usual = 1.0
        with contextlib.suppress(AttributeError, NotImplementedError):  # not every prior has one
            usual = np.nan_to_num(self.weights.mean, nan=1, posinf=1)  # type: ignore[union-attr]
        return np.full(count, hyperpriors.hyper(self.weights).permitted(jnp.float32(usual)))

    @abc.abstractmethod
    def started(self, problem: Problem, z: np.ndarray, known: np.ndarray, steps: int) -> State:
        """A state that fits a code, (columns, rows), in the rows that are ``known``."""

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


def one_of(name: str, value: Any, *choices: str) -> None:
    """Refuse any other value."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
