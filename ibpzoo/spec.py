"""A model as plain data, for JSON. Only the classes listed here are ever built from it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import numpyro.distributions as dist

from .models.ibp import IBP
from .models.linear_gaussian import LinearGaussian
from .models.noisy_or import NoisyOr
from .models.priors import Floored
from .models.supervised_gaussian import SupervisedGaussianIBP
from .models.supervised_probit import SupervisedProbitIBP
from .models.transformed_ibp import TransformedIBP
from .models.transforms import Flips, Product, Rotations, Scalings, Translations, Warps
from .models.typed_ibp import TypedTransformedIBP
from .models.value import Named

_PARTS: tuple[Any, ...] = (
    *(IBP, TransformedIBP, TypedTransformedIBP, NoisyOr, LinearGaussian),
    *(SupervisedGaussianIBP, SupervisedProbitIBP),
    *(Translations, Rotations, Scalings, Flips, Warps, Product),
)

_NAMED = ("types", "tables")
"""Arguments that are dictionaries, in which a user's name may itself be "type"."""

_PRIORS: dict[Any, tuple[str, ...]] = {
    dist.Beta: ("concentration1", "concentration0"),
    dist.Chi2: ("df",),
    dist.Exponential: ("rate",),
    dist.Gamma: ("concentration", "rate"),
    dist.HalfCauchy: ("scale",),
    dist.HalfNormal: ("scale",),
    dist.InverseGamma: ("concentration", "rate"),
    dist.Kumaraswamy: ("concentration1", "concentration0"),
    dist.LogNormal: ("loc", "scale"),
    dist.LogUniform: ("low", "high"),
    dist.Pareto: ("scale", "alpha"),
    dist.Uniform: ("low", "high"),
    dist.Weibull: ("scale", "concentration"),
    Floored: ("floor", "scale"),
    # For the offset, and for what TruncatedNormal and TruncatedCauchy return.
    dist.Normal: ("loc", "scale"),
    dist.Cauchy: ("loc", "scale"),
    dist.LeftTruncatedDistribution: ("base_dist", "low"),
    dist.TwoSidedTruncatedDistribution: ("base_dist", "low", "high"),
}

# A field that a model does not show is worked out from the others, or from the data.
_ARGUMENTS = {p: tuple(f.name for f in dataclasses.fields(p) if f.repr) for p in _PARTS} | _PRIORS
_BY_NAME = {kind.__name__: kind for kind in _ARGUMENTS}


def to_spec(value: Any) -> Any:
    """A model, a part or a prior as nested dictionaries: its ``type`` and its arguments."""
    if type(value) in _ARGUMENTS:
        arguments = {name: to_spec(getattr(value, name)) for name in _ARGUMENTS[type(value)]}
        return {"type": type(value).__name__, **arguments}
    if isinstance(value, Named):
        return {name: to_spec(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [to_spec(item) for item in value]
    if value is None or isinstance(value, int | float | str) or hasattr(value, "dtype"):
        return np.asarray(value).tolist()
    known = ", ".join(kind.__name__ for kind in list(_PRIORS)[:-5])
    raise ValueError(
        f"A file cannot hold a {type(value).__name__}. The priors that it can hold are {known}, "
        "TruncatedNormal and TruncatedCauchy."
    )


def from_spec(spec: Any) -> Any:
    """The inverse of ``to_spec``."""
    if isinstance(spec, list):
        return [from_spec(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if spec.get("type") not in _BY_NAME:
        raise ValueError(f"The model has a part of unknown type {spec.get('type')!r}.")
    kind = _BY_NAME[spec["type"]]
    arguments = {
        name: {key: from_spec(item) for key, item in dict(spec[name]).items()}
        if name in _NAMED
        else from_spec(spec[name])
        for name in _ARGUMENTS[kind]
        if name in spec
    }
    if kind in _PRIORS:
        arguments = {k: np.array(v) if isinstance(v, list) else v for k, v in arguments.items()}
    return kind(**arguments)
