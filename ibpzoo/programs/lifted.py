"""Compiling a user's code once, with whatever arrays it closed over as arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ibpzoo.inference.runtime.programs import compiled, precisely


class Lifted:
    """A function that is traced once, and whose arrays become arguments of its compiled program.

    So the user's Python runs no more, and new data of the same shape compiles nothing.

    Args:
        function: a JAX function that may close over arrays.
        examples: arguments with the shapes that it will be called with.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        with precisely():
            closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self.constants = [np.asarray(constant) for constant in closed.consts]

        def apply(constants: list[Any], *arguments: Any) -> Any:
            results = jax.core.eval_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(arguments))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        self.apply = apply

    def __call__(self, *arguments: Any) -> Any:
        """The function's results, as NumPy arrays."""
        return jax.device_get(_applied(self.apply, self.constants, arguments))


@compiled("apply")
def _applied(apply: Callable[..., Any], constants: list[Any], arguments: tuple[Any, ...]) -> Any:
    """Apply a lifted function to its arrays and its arguments."""
    return apply(constants, *arguments)
