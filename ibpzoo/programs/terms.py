"""A NumPyro site's log density, with NaN in an observed value taken as missing."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import biject_to

from ibpzoo.programs import negative_binomial
from ibpzoo.programs.call import Message
from ibpzoo.system.errors import InputError

_WRAPPERS = dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution


def term_of(site: Message) -> Array:
    """A sampled site's scaled log density, which is not added up over its batch."""
    value = site["value"]
    is_complete = not site["is_observed"] or (is_concrete(value) and not np.isnan(value).any())
    term = _log_prob(site["fn"], np.asarray(value) if is_concrete(value) else value, is_complete)
    return (term if site["scale"] is None else term * site["scale"]).astype(jnp.float32)


def innermost(distribution: Any) -> Any:
    """A distribution without any ``expand``, ``to_event`` and ``mask`` around it."""
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    return distribution


def from_free(distribution: Any) -> Any:
    """The bijection from free numbers to a distribution's values: its own, or else NumPyro's."""
    bijection = getattr(innermost(distribution), "from_free", None)
    return biject_to(distribution.support) if bijection is None else bijection


def feasible_value(distribution: Any) -> Array:
    """Some value that a distribution allows, with its shape and as integers if it is discrete."""
    support = distribution.support
    value = support.feasible_like(jnp.zeros(distribution.shape()))
    return value.astype(int if support.is_discrete else float)


def is_concrete(value: Any) -> bool:
    """Whether a value is known now, and not being traced by JAX."""
    return not isinstance(value, jax.core.Tracer)


def check_observed(site: Message) -> None:
    """Refuse an observed value that its distribution does not allow, by the site's name."""
    name, distribution = site["name"], innermost(site["fn"])
    if not is_concrete(site["value"]) or isinstance(distribution, dist.Unit):
        return
    try:
        value = np.asarray(site["value"], float)
        np.broadcast_shapes(value.shape, site["fn"].shape())
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The site {name!r} needs numbers of shape {site['fn'].shape()}, but its data has "
            f"shape {np.shape(site['value'])} or is not numbers. Check its obs, and its plates."
        ) from error
    event = tuple(range(-distribution.event_dim, 0))
    missing = np.isnan(value).any(event)
    kind = type(distribution).__name__
    if (missing != np.isnan(value).all(event)).any():
        raise InputError(
            f"The site {name!r} has NaN in only part of one {kind} vector. Leave out the whole "
            "vector, or use a distribution whose cells are independent."
        )
    with jax.ensure_compile_time_eval():
        allowed = distribution.support(value)
    if not is_concrete(allowed) or is_masked(site["fn"]):
        return
    if (wrong := np.argwhere(~(np.asarray(allowed) | missing))).size:
        place = tuple(wrong[0].tolist())
        raise InputError(
            f"The site {name!r} holds {value[place]} at {place}, which its {kind} does not allow. "
            "Use NaN for what is missing, or another distribution."
        )


def hidden_cells(site: Message) -> Array:
    """Which cells of an observed site are NaN or masked, in the shape of its value."""
    hidden, distribution = jnp.isnan(jnp.asarray(site["value"])), site["fn"]
    while isinstance(distribution, _WRAPPERS):
        if isinstance(distribution, dist.MaskedDistribution):
            kept = jnp.asarray(distribution._mask)
            hidden |= ~kept.reshape(*kept.shape, *[1] * distribution.event_dim)
        distribution = distribution.base_dist
    return hidden


def is_masked(distribution: Any) -> bool:
    """Whether a mask may hide some of a distribution's values."""
    return isinstance(distribution, dist.MaskedDistribution) or (
        isinstance(distribution, _WRAPPERS) and is_masked(distribution.base_dist)
    )


def _log_prob(distribution: Any, value: Any, is_complete: bool) -> Array:
    """``distribution.log_prob(value)``, with 0 for each independent cell that is NaN or masked."""
    batch = jnp.broadcast_shapes(
        distribution.batch_shape, value.shape[: max(value.ndim - distribution.event_dim, 0)]
    )
    if isinstance(distribution, dist.MaskedDistribution):
        if is_concrete(distribution._mask) and np.asarray(distribution._mask).all():
            return jnp.broadcast_to(_log_prob(distribution.base_dist, value, is_complete), batch)
        kept = jnp.broadcast_to(distribution._mask, batch)
        shown = jnp.where(kept.reshape(*batch, *[1] * distribution.event_dim), value, jnp.nan)
        return _log_prob(distribution.base_dist, shown, False)
    if isinstance(distribution, dist.ExpandedDistribution):
        return jnp.broadcast_to(_log_prob(distribution.base_dist, value, is_complete), batch)
    if isinstance(distribution, dist.Independent):
        cells = _log_prob(distribution.base_dist, value, is_complete)
        return cells.sum(tuple(range(-distribution.reinterpreted_batch_ndims, 0)))

    if type(distribution) in negative_binomial.FAMILY and is_concrete(value):
        term = negative_binomial.log_prob(distribution, np.nan_to_num(value))
        return term if is_complete else jnp.where(np.isnan(value), 0, term)

    value = jnp.asarray(value)
    missing: Any = False
    if not is_complete:
        missing = jnp.isnan(value).any(tuple(range(-distribution.event_dim, 0)))
        value = jnp.where(jnp.isnan(value), distribution.support.feasible_like(value), value)
    if distribution.support.is_discrete and not isinstance(distribution, dist.Unit):
        value = value.astype(jnp.int32)
    term = distribution.log_prob(value)
    return term if is_complete else jnp.where(missing, 0, term)
