"""A record of one run of a model's NumPyro program, by which it is found inside a larger model."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
from numpyro.primitives import Messenger

Listener = Callable[["SiteRecorder"], None]

_LISTENER: contextvars.ContextVar[Listener | None] = contextvars.ContextVar(
    "listener", default=None
)


class SiteRecorder(Messenger):
    """A NumPyro handler that records the sites of one call of a model.

    It runs inside the model, so it sees each site before any of the user's handlers.

    Args:
        model: the model that is being called. With None, no listener is told of the call.
        arguments: the arguments of that call, which are kept for the listener.
    """

    def __init__(self, model: Any = None, **arguments: Any) -> None:
        super().__init__()
        self.model = model
        self.arguments = arguments
        self.before: dict[str, dict[str, Any]] = {}
        """Each site by its own name, as the model made it."""
        self.after: dict[str, dict[str, Any]] = {}
        """Each site by its own name, as the other handlers left it."""
        self.listener = _LISTENER.get() if model is not None else None
        if self.listener is not None:
            self.listener(self)

    def process_message(self, msg: Any) -> None:
        if msg["type"] not in ("sample", "deterministic") or msg["name"].startswith("_"):
            return
        if msg["name"] in self.before:  # a handler such as `do` has sent a copy through again
            return
        if self.listener and msg["name"] == "R":  # a draw takes a number for every choice
            msg["value"] = jnp.zeros(msg["fn"].batch_shape, int)
        self.before[msg["name"]] = {**msg, "cond_indep_stack": [*msg["cond_indep_stack"]]}
        self.after[msg["name"]] = msg


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """In this context, call ``listener`` with each model's ``SiteRecorder`` as the model begins.

    The values that are then recorded are good only as examples: the site ``R`` is set to 0.
    """
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)
