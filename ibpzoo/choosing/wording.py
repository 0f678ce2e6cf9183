"""A model as the call, and as the command's flags, that ask for it."""

from __future__ import annotations

from typing import Any

from ibpzoo.choosing.choice import Choice
from ibpzoo.models.common.value import as_code
from ibpzoo.sampler.run import Chosen


def in_words(choice: Choice) -> Chosen:
    """What a fit keeps of the choice of its model."""
    return Chosen(as_code(choice.model), _flags(choice.model), choice.reason)


def _flags(model: Any) -> str:
    """The flags of ``ibpzoo fit`` for any model that can be chosen."""
    moves = model.family == "transformed"
    flags = [f"--model {'tibp' if moves else 'lpm' if model.family == 'probit code' else 'ibp'}"]
    if model.likelihood is not None and model.likelihood.generative:
        flags.append(f"--likelihood {model.likelihood.flag}")
    if model.amplitudes:
        flags.append(f"--amplitudes {model.amplitudes}")
    if model.repeats:
        flags.append("--repeats")
    if moves and model.clips:
        flags.append("--edges clip")
    if moves and model.feature_shape:
        flags.append(f"--feature-shape {' '.join(map(str, model.feature_shape))}")
    if model.max_features:
        flags.append(f"--max-features {model.max_features}")
    return " ".join(flags)
