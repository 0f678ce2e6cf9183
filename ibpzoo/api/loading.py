"""``load``: opening a saved fit."""

from __future__ import annotations

import os

from ibpzoo.api.result import Fit
from ibpzoo.io.storage import read
from ibpzoo.models.model import Model
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError


def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """Open a saved fit, or the draws so far in a checkpoint. No code from the file is run.

    Args:
        path: a file written by ``Fit.save``, or the ``checkpoint`` of a call to ``fit``.
        model: the model that was fitted, if it has a ``CustomLikelihood``'s function or a prior of
            your own, which a file cannot hold. Without it such a fit opens with its results, but
            cannot predict or carry on.
    """
    run, values, digest, _, checks, _ = read(path, model)
    if not isinstance(run, Sampled):
        raise InputError(
            f"{path} is the checkpoint of a fit that is still in its warm-up, and has no draws. "
            "Repeat the call that wrote it, and it will carry on."
        )
    return Fit(run, values, digest, checks)
