"""Find the hidden parts in data without being told how many there are.

Here each of 100 rows has some of three hidden features, under noise.

>>> import numpy as np
>>> import ibpzoo as ibp
>>> rng = np.random.default_rng(0)
>>> X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
>>> fit = ibp.fit(X, draws=200, seed=0)
>>> fit.n_features
3
"""

import importlib
from typing import TYPE_CHECKING, Any

from ibpzoo.inference.runtime.garbage import no_collection as _no_collection
from ibpzoo.system.version import __version__ as __version__

if TYPE_CHECKING:
    from ibpzoo.analysis.pooling import pool
    from ibpzoo.api.fitting import fit
    from ibpzoo.api.loading import load
    from ibpzoo.api.program_fit import ProgramFit
    from ibpzoo.api.result import Fit
    from ibpzoo.api.simulation import simulate
    from ibpzoo.hashing.packing import pack, unpack
    from ibpzoo.interop.estimators import IBPFeatures, IBPHasher, IBPImputer
    from ibpzoo.interop.kernel import Kernel
    from ibpzoo.io.reading import read
    from ibpzoo.models.buffet import buffet
    from ibpzoo.models.ibp import IBP
    from ibpzoo.models.likelihoods.counts import Counts
    from ibpzoo.models.likelihoods.custom import CustomLikelihood
    from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
    from ibpzoo.models.likelihoods.mixed import Mixed
    from ibpzoo.models.likelihoods.noisy_or import NoisyOr
    from ibpzoo.models.likelihoods.opaque import Opaque
    from ibpzoo.models.likelihoods.poisson import Poisson
    from ibpzoo.models.supervised_gaussian import SupervisedGaussianIBP
    from ibpzoo.models.supervised_probit import SupervisedProbitIBP
    from ibpzoo.models.transformed_ibp import TransformedIBP
    from ibpzoo.models.transforms.sets import Flips, Rotations, Scalings, Translations, Warps
    from ibpzoo.models.typed_ibp import TypedTransformedIBP
    from ibpzoo.models.zoo.dependent import dependent_ibp
    from ibpzoo.models.zoo.pitman_yor import pitman_yor_ibp
    from ibpzoo.models.zoo.relational import relational_ibp

__all__ = [
    "IBP",
    "Counts",
    "CustomLikelihood",
    "Fit",
    "Flips",
    "IBPFeatures",
    "IBPHasher",
    "IBPImputer",
    "Kernel",
    "LinearGaussian",
    "Mixed",
    "NoisyOr",
    "Opaque",
    "Poisson",
    "ProgramFit",
    "Rotations",
    "Scalings",
    "SupervisedGaussianIBP",
    "SupervisedProbitIBP",
    "TransformedIBP",
    "Translations",
    "TypedTransformedIBP",
    "Warps",
    "buffet",
    "dependent_ibp",
    "fit",
    "load",
    "pack",
    "pitman_yor_ibp",
    "pool",
    "read",
    "relational_ibp",
    "simulate",
    "unpack",
]

# Names are imported on first use, so that `ibpzoo --help` need not wait for JAX.
_HOMES = {
    "IBP": "models.ibp",
    "Fit": "api.result",
    "IBPFeatures": "interop.estimators",
    "IBPHasher": "interop.estimators",
    "IBPImputer": "interop.estimators",
    "Kernel": "interop.kernel",
    "CustomLikelihood": "models.likelihoods.custom",
    "SupervisedGaussianIBP": "models.supervised_gaussian",
    "SupervisedProbitIBP": "models.supervised_probit",
    "TransformedIBP": "models.transformed_ibp",
    "TypedTransformedIBP": "models.typed_ibp",
    **dict.fromkeys(
        ("Flips", "Rotations", "Scalings", "Translations", "Warps"), "models.transforms.sets"
    ),
    "ProgramFit": "api.program_fit",
    "buffet": "models.buffet",
    "dependent_ibp": "models.zoo.dependent",
    "pitman_yor_ibp": "models.zoo.pitman_yor",
    "relational_ibp": "models.zoo.relational",
    "pool": "analysis.pooling",
    "fit": "api.fitting",
    "load": "api.loading",
    "pack": "hashing.packing",
    "read": "io.reading",
    "simulate": "api.simulation",
    "unpack": "hashing.packing",
}


@_no_collection()
def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name[:1].isupper():
        likelihoods = importlib.import_module(
            ".models.likelihoods.catalogue", __name__
        ).likelihoods()
        if name in likelihoods:
            return likelihoods[name]
    raise AttributeError(f"module 'ibpzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
