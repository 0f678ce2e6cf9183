"""The transformed IBP that learns which transformations each feature allows.

It is Section 5.1 of Austerweil and Griffiths (2010), for any number of types.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.models.common.value import Named
from ibpzoo.models.transforming import Transforming
from ibpzoo.models.transforms.sets import Transforms, checked
from ibpzoo.system.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TypedTransformedIBP(Transforming):
    """A transformed IBP in which each feature has a type, and each type its own transformations.

    The generative model::

        types[k] ~ Categorical(type_prior)
        R[n, k] ~ one of that type's poses, and then a position at which it fits, each uniformly
        X[n] ~ likelihood(Σ_k Z[n, k] · R[n, k](features[k]))

    Args:
        likelihood: any. None picks ``NoisyOr`` for 0/1 data, and otherwise ``LinearGaussian``.
        types: a dictionary from each type's name to its transformations.
        type_prior: each type's prior weight, by name or in the order of ``types``. By default
            they are equal.
        feature_shape, anchored, amplitudes, repeats, spacing, alpha, max_features: as for
            ``TransformedIBP``.
    """

    types: Mapping[str, Transforms] = None  # type: ignore[assignment]
    type_prior: Mapping[str, float] | Sequence[float] | None = None
    feature_shape: int | Sequence[int] | None = None

    sets_field: ClassVar[str] = "types"

    def _check_arguments(self) -> None:
        super()._check_arguments()
        example = '{"turns": Rotations([0, 90]), "grows": Scalings([1, 2])}'
        self._set("types", Named.checked("types", self.types, example))
        for name, transforms in self.types.items():
            checked(f"The type {name!r}", transforms)
        if self.type_prior is not None:
            self._set("type_prior", _weights(self.type_prior, self.type_names))

    @property
    def type_names(self) -> tuple[str, ...]:
        return tuple(self.types)

    def sample_types(self, placement: Placement) -> Array:
        """Sample each feature's type from the placement's prior, as the NumPyro site ``types``.

        This is all that the typed model adds to ``Transforming.program``.
        """
        return jnp.asarray(
            numpyro.sample("types", dist.Categorical(logits=placement.r_prior.types))
        )

    def sets(self) -> tuple[tuple[Transforms, ...], tuple[float, ...]]:
        weights = (
            self.type_prior if isinstance(self.type_prior, tuple) else (1.0,) * len(self.types)
        )
        return tuple(self.types.values()), weights

    def with_clipped_edges(self) -> Self:
        types = {name: transforms._clipped() for name, transforms in self.types.items()}
        return self.replace(types=types, anchored=False)

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        frame = self.layout(item).feature[:2]
        types = {name: transforms.resolved(frame) for name, transforms in self.types.items()}
        return super().resolved(X, item).replace(types=types)


def _weights(prior: Any, names: tuple[str, ...]) -> tuple[float, ...]:
    """A user's ``type_prior`` as one positive weight for each type, in the order of ``names``.

    ``prior`` is a dictionary by name or a list in that order. Anything else raises an InputError.
    The weights are not normalised.
    """
    by_name = isinstance(prior, Mapping) and set(prior) == set(names)
    try:
        weights = np.asarray([prior[name] for name in names] if by_name else prior, float)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(names),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(
            f"type_prior must give a number above 0 for each of {', '.join(names)}, as a list or "
            f"a dictionary, not {prior!r}. None makes them equal."
        )
    return tuple(weights.tolist())
