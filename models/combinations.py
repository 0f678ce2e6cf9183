"""Which engine samples each combination of a model's parts, and which combinations are refused."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ibpzoo.models.likelihoods.counts import Counts
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.system.errors import InputError

if TYPE_CHECKING:
    from ibpzoo.models.model import Model

Test = Callable[[Any], object]
"""A condition on a model. Its result is read as true or false."""

ENGINES: dict[str, Test] = {
    "probit code": lambda model: model.family == "probit code",
    "gaussian code": lambda model: model.family == "gaussian code",
    "occlusion": lambda model: model.opaque,
    "recordings": lambda model: model.lists and model.autoregression,
    "occurrences": lambda model: model.lists,
    "moving": lambda model: model.family == "transformed",
    "counts": lambda model: isinstance(model.likelihood, Counts),
    "dense": lambda model: model.is_dense,
    "correlated": lambda model: model.is_correlated,
    "graded": lambda model: model.amplitudes,
    "latent": lambda model: isinstance(model.likelihood, Mixed),
    "binary": lambda model: True,
}
"""The first engine whose test a model passes samples it. ``ibpzoo.engines`` has their classes."""

REFUSED: list[tuple[Test, str]] = [
    (
        lambda model: isinstance(model.likelihood, Mixed) and not model.takes_tables,
        "Mixed() is for the columns of a table, so it cannot go with {model}. Use IBP.",
    ),
    (
        lambda model: isinstance(model.likelihood, Counts) and not model.takes_tables,
        "Counts() is for features that stay in place, so it cannot go with {model}. Use IBP, or "
        "Poisson().",
    ),
    (
        lambda model: isinstance(model.likelihood, Counts) and model.amplitudes,
        "Counts() has positive amplitudes of its own. Leave out amplitudes.",
    ),
    (
        lambda model: model.opaque and model.family != "transformed",
        "Opaque() is for objects that move, so it cannot go with {model}. Use TransformedIBP.",
    ),
    (
        lambda model: model.amplitudes and not isinstance(model.likelihood, Gaussian | None),
        "amplitudes need LinearGaussian() or Mixed(), and not {likelihood}. Mixed() takes 0/1 data "
        "and counts too.",
    ),
    (
        lambda model: model.correlated and not model.is_correlated,
        'Only signed amplitudes can be correlated. Add amplitudes="signed", or leave it out.',
    ),
    (
        lambda model: model.minor_factors and not model.is_correlated,
        'minor_factors need correlated amplitudes. Use amplitudes="signed", or leave them out.',
    ),
    (
        lambda model: model.lists and model.anchored,
        "anchored does not go with repeats, amplitudes, spacing, edges='clip' or Opaque(). Leave "
        "it out.",
    ),
    (
        lambda model: model.lists and model.spacing and not model.moves,
        "spacing needs features that move. Add Translations(), or leave it out.",
    ),
    (
        lambda model: model.repeats and not model.moves,
        "repeats needs features that move. Add Translations(), or leave it out.",
    ),
    (
        lambda model: model.family == "gaussian code" and model.heavy_tails,
        "SupervisedGaussianIBP hashes new rows by least squares, so it cannot have heavy_tails. "
        "Leave that out: it takes wild values as missing anyway.",
    ),
]
"""Each unsupported combination: a test that detects it, and a message with cause and remedy."""


def engine_name(model: Model) -> str:
    """The name of the engine that samples this model."""
    return next(name for name, serves in ENGINES.items() if serves(model))


def check_combination(model: Model) -> None:
    """Raise an InputError if a model's likelihood, options and parts do not go together.

    The model is checked against ``REFUSED``, and then each optional part may give its own refusal.
    """
    names = {"model": type(model).__name__, "likelihood": type(model.likelihood).__name__}
    for is_refused, message in REFUSED:
        if is_refused(model):
            raise InputError(message.format(**names))
    for part in model.parts:
        if refusal := part.refusal(model):
            raise InputError(refusal)


def check_program(model: Model) -> None:
    """Raise an InputError if a user's subclass of a model or likelihood overrides its methods.

    The kernels never run the NumPyro program. They would sample the original model, and not say so.
    """
    for part in model, model.likelihood:
        classes = type(part).__mro__
        base = next((kind for kind in classes if kind.__module__.startswith("ibpzoo.")), None)
        if base is None or inspect.isabstract(base):
            continue
        for kind in classes[: classes.index(base)]:
            for name, value in vars(kind).items():
                is_code = callable(value) or isinstance(value, property)
                if is_code and hasattr(base, name) and (name == "__call__" or name[:2] != "__"):
                    raise InputError(
                        f"{kind.__name__} overrides {name}, but the sampler would still be that of "
                        f"{base.__name__}, and so of another model than yours. For a likelihood of "
                        "your own use CustomLikelihood. For more sites, call the model inside your "
                        "own NumPyro function and use Kernel."
                    )
