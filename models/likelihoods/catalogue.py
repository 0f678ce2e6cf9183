"""The likelihoods in this package, found by looking, so that a new one is only a new file."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from pathlib import Path

from ibpzoo.models.likelihoods.likelihood import Likelihood


@functools.cache
def likelihoods() -> dict[str, type[Likelihood]]:
    """Each class that has a ``flag``, by its name. Files and the command can build only these."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return {
        kind.__name__: kind
        for module in modules
        for kind in vars(importlib.import_module(f".{module.name}", __package__)).values()
        if isinstance(kind, type) and issubclass(kind, Likelihood) and kind.flag
    }
