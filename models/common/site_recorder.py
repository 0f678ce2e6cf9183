"""A record of one run of a model's generative model, by which it is found inside a larger model."""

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
    """A handler for the inside of a model. It sees each site before any of the user's handlers."""

    def __init__(self, model: Any = None, **arguments: Any) -> None:
        super().__init__()
        self.model = model
        self.arguments = arguments
        self.before: dict[str, dict[str, Any]] = {}
        """Each site by its own name, as the model made it."""
        self.after: dict[str, dict[str, Any]] = {}
        """The same, as the other handlers left it."""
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
    """Hand over the recorder of each model as it begins. Its values are good only as examples."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)
