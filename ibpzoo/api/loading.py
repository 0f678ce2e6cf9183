"""``load``: opening a saved fit."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import xarray as xr

from ibpzoo.api.result import Fit
from ibpzoo.io import storage
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

if TYPE_CHECKING:
    from ibpzoo.api.program_fit import ProgramFit


def load(path: str | os.PathLike[str], model: Callable[..., Any] | None = None) -> Fit | ProgramFit:
    """Open a saved fit, or the draws so far in a checkpoint. No code from the file is run.

    Args:
        path: a file written by ``save``, or the ``checkpoint`` of a call to ``fit``.
        model: the model that was fitted, if it is a NumPyro function, or has a ``CustomLikelihood``
            or a prior of your own, which a file cannot hold. Without it such a fit opens with its
            results, but cannot predict or carry on.
    """

    def rebuild(tree: xr.DataTree, version: int) -> Any:
        if not storage.is_of_function(tree):
            return storage.restore(tree, version, model)
        from ibpzoo.io import program_files

        return program_files.restore(tree)

    stored = storage.read_with(path, rebuild)
    if isinstance(stored, storage.Stored):
        if isinstance(stored.run, Sampled):
            return Fit(stored.run, stored.values, stored.digest, stored.checks)
    elif stored.chains.draws is not None:
        from ibpzoo.api.program_fit import ProgramFit
        from ibpzoo.models.zoo import MEMBERS

        return ProgramFit(stored, model or MEMBERS.get(stored.outline.name))
    raise InputError(
        f"{path} is the checkpoint of a fit that is still in its warm-up, and has no draws. "
        "Repeat the call that wrote it, and it will carry on."
    )
