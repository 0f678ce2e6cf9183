"""Hyperparameters as users give them: a number, a NumPyro distribution, or None."""

from __future__ import annotations

import math
import numbers
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution, constraints

from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.numerics.hyper import Hyper, Hyperprior
from ibpzoo.system.errors import InputError

Setting: TypeAlias = float | Distribution | None
"""A hyperparameter's setting: a number fixes it, and a distribution is its prior.

None learns it under the default prior.
"""


class Floored(Distribution):
    """``floor`` plus an exponential with mean ``scale``: the default prior of a scale."""

    arg_constraints: ClassVar = {"floor": constraints.positive, "scale": constraints.positive}  # type: ignore[misc]

    def __init__(self, floor: Any, scale: Any, *, validate_args: bool | None = None) -> None:
        self.floor = floor
        self.scale = scale
        shape = jnp.broadcast_shapes(jnp.shape(floor), jnp.shape(scale))
        super().__init__(batch_shape=shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:  # type: ignore[override]
        return constraints.greater_than_eq(self.floor)

    @property
    def mean(self) -> Any:
        return self.floor + self.scale

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.floor + self.scale * jax.random.exponential(key, self.shape(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return (self.floor - value) / self.scale - jnp.log(self.scale)


def checked(name: str, setting: Any, below: float = math.inf, learned: bool = True) -> Any:
    """Check a user's setting of a positive hyperparameter, and return it, a number as a float.

    A setting that is not allowed raises an error that explains why.

    Args:
        name: the hyperparameter's name, for error messages.
        setting: a number, a NumPyro distribution or None.
        below: the upper bound on its values, which a number must not reach.
        learned: whether it may be learned. If not, only a number is allowed.
    """
    bounds = "above 0" if math.isinf(below) else f"strictly between 0 and {below:g}"
    if setting is None and learned:
        return None
    if isinstance(setting, Distribution) and learned:
        support = setting.support
        if support is None or support.is_discrete or setting.event_shape:
            raise InputError(f"The prior of {name} must be a continuous distribution of a number.")
        low = getattr(support, "lower_bound", -np.inf)
        high = getattr(support, "upper_bound", np.inf)
        if _concrete(low, high) and (np.any(np.less(low, 0)) or np.any(np.greater(high, below))):
            example = "Gamma or LogNormal" if math.isinf(below) else "Beta"
            raise InputError(
                f"{name} must be {bounds}, but its {type(setting).__name__} prior allows other "
                f"values. Use a prior such as {example}."
            )
        return setting
    if isinstance(setting, jax.core.Tracer):  # a site of the user's own model
        if not learned:
            raise TypeError(f"{name} cannot be a traced value, such as a site. Give a number.")
        return setting
    if isinstance(setting, np.ndarray | Array) and setting.ndim == 0:
        setting = setting.item()
    if isinstance(setting, bool) or not isinstance(setting, numbers.Real):
        others = ", a NumPyro distribution or None" * learned
        raise TypeError(f"{name} must be a number{others}, not {setting!r}.")
    if not 0 < np.float32(float(setting)) < below:
        raise InputError(
            f"{name} must be {bounds}, but it is {setting}. Give a number in that range"
            f"{', or None to learn it' * learned}."
        )
    return float(setting)


def shape_of(name: str, setting: Setting, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a hyperparameter's value: ``shape`` if its setting is a prior, and otherwise ().

    A prior whose batch shape is neither of those raises an InputError that mentions ``name``.
    """
    if not isinstance(setting, Distribution):
        return ()
    if setting.batch_shape not in ((), shape):
        raise InputError(
            f"The prior of {name} has shape {setting.batch_shape}, but for this data it must "
            f"have shape {shape}{' or ()' if shape else ''}. Leave it as None to scale it to "
            "the data."
        )
    return shape


def sample(name: str, setting: Setting, shape: tuple[int, ...] = ()) -> Any:
    """A hyperparameter's value inside a NumPyro model.

    If ``setting`` is a prior, the value is sampled from it as the site ``name``, with this shape.
    Otherwise it is the setting itself.
    """
    if not isinstance(setting, Distribution):
        return setting
    shape = shape_of(name, setting, shape)
    return numpyro.sample(name, setting.expand(shape).to_event(len(shape)))


def hyper(setting: Setting, unit: Any = 1.0) -> Hyper:
    """Convert a hyperparameter's setting, a number or a prior, to the ``Hyper`` that kernels use.

    ``unit`` is what a value of 1 in the kernels' units is in the user's, and has the value's shape.
    """
    unit = np.asarray(unit, np.float32)
    if not isinstance(setting, Distribution):
        return Hyper(np.float32(setting), None, unit)
    leaves, tree = jax.tree.flatten(setting)
    leaf_numbers = range(len(leaves))
    order = list(dict.fromkeys([*_by_name(jax.tree.unflatten(tree, leaf_numbers)), *leaf_numbers]))
    arguments = tuple(np.asarray(leaves[i], np.float32) for i in order)
    return Hyper(None, Hyperprior(arguments, tuple(map(order.index, leaf_numbers)), tree), unit)


def widened_hyper(setting: Setting, unit: np.ndarray, more: int) -> Hyper | None:
    """A hyperparameter as the kernels use it, extended to columns of padding that copy the last.

    The result is None if the prior differs by column and is not ``Floored``, so cannot be extended.

    Args:
        setting: its fixed value or its prior.
        unit: what a value of 1 in the kernels' units is in the user's, for each column or for all.
        more: how many columns of padding are added.
    """
    if isinstance(setting, Floored) and setting.batch_shape:
        parameters = np.broadcast_arrays(setting.floor, setting.scale)
        setting = Floored(*(widened(parameter, more, "edge") for parameter in parameters))
    elif isinstance(setting, Distribution) and setting.batch_shape:
        return None
    return hyper(setting, widened(unit, more, "edge") if unit.ndim else unit)


def _by_name(node: Any) -> list[Any]:
    """The leaves of a pytree, with a NumPyro distribution's in the order of its fields' names.

    NumPyro's own order differs between processes, and would give each a different compiled program.
    """
    if not isinstance(node, Distribution):
        return jax.tree.leaves(node)
    names = sorted(node.gather_pytree_data_fields())
    return [leaf for name in names for leaf in _by_name(vars(node).get(name))]


def _concrete(*values: Any) -> bool:
    """Whether none of the values is being traced by JAX."""
    return not any(isinstance(value, jax.core.Tracer) for value in values)
