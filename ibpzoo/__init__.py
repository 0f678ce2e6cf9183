"""Find the hidden parts in data without being told how many there are.

>>> import ibpzoo as ibp
>>> model = ibp.TransformedIBP(ibp.NoisyOr(), transforms=ibp.Translations())
>>> fit = ibp.fit(model, images, seed=0)  # doctest: +SKIP
>>> print(fit.summary())  # doctest: +SKIP
"""

import importlib
from typing import TYPE_CHECKING, Any

from .inference.garbage import no_collection as _no_collection
from .version import __version__ as __version__

if TYPE_CHECKING:
    from .estimators import IBPFeatures, IBPHasher
    from .fitting import fit
    from .kernel import Kernel
    from .models.custom import CustomLikelihood
    from .models.ibp import IBP
    from .models.linear_gaussian import LinearGaussian
    from .models.noisy_or import NoisyOr
    from .models.poisson import Poisson
    from .models.supervised_gaussian import SupervisedGaussianIBP
    from .models.supervised_probit import SupervisedProbitIBP
    from .models.transformed_ibp import TransformedIBP
    from .models.transforms import Flips, Rotations, Scalings, Translations, Warps
    from .models.typed_ibp import TypedTransformedIBP
    from .packing import pack, unpack
    from .reading import read
    from .result import Fit, load
    from .simulation import simulate

__all__ = [
    "IBP",
    "CustomLikelihood",
    "Fit",
    "Flips",
    "IBPFeatures",
    "IBPHasher",
    "Kernel",
    "LinearGaussian",
    "NoisyOr",
    "Poisson",
    "Rotations",
    "Scalings",
    "SupervisedGaussianIBP",
    "SupervisedProbitIBP",
    "TransformedIBP",
    "Translations",
    "TypedTransformedIBP",
    "Warps",
    "fit",
    "load",
    "pack",
    "read",
    "simulate",
    "unpack",
]

# Names are imported on first use, so that `ibpzoo --help` need not wait for JAX.
_HOMES = {
    "IBP": "models.ibp",
    "Fit": "result",
    "IBPFeatures": "estimators",
    "IBPHasher": "estimators",
    "Kernel": "kernel",
    "CustomLikelihood": "models.custom",
    "SupervisedGaussianIBP": "models.supervised_gaussian",
    "SupervisedProbitIBP": "models.supervised_probit",
    "TransformedIBP": "models.transformed_ibp",
    "TypedTransformedIBP": "models.typed_ibp",
    **dict.fromkeys(
        ("Flips", "Rotations", "Scalings", "Translations", "Warps"), "models.transforms"
    ),
    "fit": "fitting",
    "load": "result",
    "pack": "packing",
    "read": "reading",
    "simulate": "simulation",
    "unpack": "packing",
}


@_no_collection()
def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name[:1].isupper():
        likelihoods = importlib.import_module(".models.catalogue", __name__).likelihoods()
        if name in likelihoods:
            return likelihoods[name]
    raise AttributeError(f"module 'ibpzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
