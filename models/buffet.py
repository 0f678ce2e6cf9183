"""``buffet``: the IBP's prior over Z, for use inside any NumPyro model."""

from __future__ import annotations

import numbers
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import betaln, digamma
from numpyro.distributions import constraints

from ibpzoo.inference.kernels import sticks
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.sites.features import BREAKS, PRESENCE
from ibpzoo.system.errors import InputError


def buffet(
    name: str,
    rows: int,
    *,
    max_features: int = 16,
    alpha: Any = None,
    discount: Any = 0.0,
    log_odds: Any = None,
) -> Array:
    """Sample which rows have which features, inside a NumPyro model, and return Z as floats.

    The generative model, for k from 1::

        v[k] ~ Beta(alpha + k · discount, 1 - discount),  sticks[k] = v[1] ⋯ v[k]
        Z[n, k] ~ Bernoulli(logits=logit(sticks[k]) + log_odds[n, k])

    Z has the shape (rows, max_features). With the ``name`` "Z", the other sites are ``Z_alpha``,
    ``Z_breaks``, which is -log v, and ``Z_sticks``. Call it outside any plate.

    Args:
        name: the name of Z's site.
        rows: how many rows there are.
        max_features: the truncation.
        alpha: α, about the number of features in a row: a number, a site of your own, a NumPyro
            distribution, or None for Exponential(1).
        discount: from 0 to below ½. Above 0 it gives the Pitman–Yor IBP (Teh, Görür and Ghahramani,
            2007), in which the features' sizes fall as a power law.
        log_odds: added to each row's log odds of each feature. It may depend on other sites, and
            must broadcast to Z's shape.

    >>> import numpyro
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     ibp.buffet("Z", 100, max_features=8).shape
    (100, 8)
    """
    shape = whole_number("rows", rows, 1), whole_number("max_features", max_features, 1)
    if not isinstance(discount, jax.core.Tracer) and not 0 <= discount < 0.5:
        raise InputError(
            f"discount must be from 0 to below 0.5, but it is {discount}. From 0.5, a row would "
            "have infinitely many features."
        )
    given = jnp.shape(0.0 if log_odds is None else log_odds)
    if len(given) > 2 or any(a not in (1, b) for a, b in zip(given[::-1], shape[::-1])):  # noqa: B905
        raise InputError(f"log_odds has shape {given}, which does not broadcast to Z's, {shape}.")
    prior = dist.Exponential(1.0) if alpha is None else hyperpriors.checked("alpha", alpha)
    alpha = hyperpriors.sample(f"{name}_alpha", prior)

    breaks_prior: dist.Distribution = dist.Exponential(alpha)
    if not (isinstance(discount, numbers.Real) and discount == 0):
        breaks_prior = MinusLogBeta(alpha + discount * jnp.arange(1, shape[1] + 1), 1 - discount)
    with numpyro.plate("feature", shape[1], dim=-1):
        breaks = numpyro.sample(f"{name}_breaks", breaks_prior, infer={**BREAKS})
        log_sticks = -jnp.cumsum(jnp.asarray(breaks))
        numpyro.deterministic(f"{name}_sticks", jnp.exp(log_sticks))
        logits = sticks.log_odds(log_sticks) + (0.0 if log_odds is None else log_odds)
        with numpyro.plate("row", shape[0], dim=-2):
            z = numpyro.sample(name, dist.Bernoulli(logits=logits), infer={**PRESENCE})
    return jnp.asarray(z, float)


class MinusLogBeta(dist.Distribution):
    """The distribution of -log v, for v from Beta(``first``, ``second``).

    Its density is written in -log v, as v itself would underflow or round to 1 in float32.
    """

    arg_constraints: ClassVar = {"first": constraints.positive, "second": constraints.positive}  # type: ignore[misc]
    support = constraints.positive

    def __init__(self, first: Any, second: Any, *, validate_args: bool | None = None) -> None:
        self.first = first
        self.second = second
        shape = jnp.broadcast_shapes(jnp.shape(first), jnp.shape(second))
        super().__init__(batch_shape=shape, validate_args=validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shapes = (jnp.broadcast_to(a, self.shape(sample_shape)) for a in (self.first, self.second))
        first, second = jax.random.loggamma(key, jnp.stack(list(shapes)).astype(float))
        return jax.nn.softplus(second - first)

    @property
    def mean(self) -> Array:
        return digamma(jnp.asarray(self.first + self.second, float)) - digamma(
            jnp.asarray(self.first, float)
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        rest = (self.second - 1) * jnp.log(-jnp.expm1(-value))
        return rest - self.first * value - betaln(self.first, self.second)
