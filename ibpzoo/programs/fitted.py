"""``Fitted``: all that a file holds of a fit of a user's program."""

from __future__ import annotations

from typing import Any, NamedTuple

from ibpzoo.programs.chains import Chains
from ibpzoo.programs.labels import Labels
from ibpzoo.programs.outline import Outline


class Fitted(NamedTuple):
    """A program's chains, with what they were fitted to.

    Attributes:
        X: the training data, or None if a file did not hold it.
        kwargs: the function's keyword arguments, less any that a file did not hold.
        digest: the fingerprint of X and all of those arguments.
        checks: each saved check that needs the code and the data, as (passed, detail) by name.
    """

    outline: Outline
    chains: Chains
    labels: Labels
    X: Any
    kwargs: dict[str, Any]
    digest: str
    checks: dict[str, Any] | None = None
