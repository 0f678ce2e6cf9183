"""The likelihoods in this package, found by looking, so that a new one is only a new file."""

from __future__ import annotations

import functools

from ibpzoo.models.common.finding import classes_in
from ibpzoo.models.likelihoods.likelihood import Likelihood


@functools.cache
def likelihoods() -> dict[str, type[Likelihood]]:
    """The likelihood classes in this package that have a ``flag``, by class name.

    Files and the command can build only these.
    """
    kinds = classes_in(__file__, __package__, Likelihood)  # type: ignore[type-abstract]
    return {kind.__name__: kind for kind in kinds if kind.flag}
