"""Random numbers that are safe in float32 and quick to compile."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.numerics.splitmix import Key, output

if TYPE_CHECKING:
    from jaxtyping import Float, Int


Seeds = Array | np.ndarray
"""Raw unsigned words from which keys are made. The host passes them as NumPy arrays."""


def key_for(seed: Seeds, stream: int, step: Array | int) -> Key:
    """The key of one step in one phase of a chain, from the chain's two raw words."""
    return fold_in(fold_in(Key(seed[0], seed[1]), stream), step)


def fold_in(key: Key, number: Seeds | int) -> Key:
    """Another key for each number. Swapping the halves keeps them apart from the key's draws."""
    return output(Key(key.low, key.high), number)


def split(key: Key, count: int = 2) -> list[Key]:
    """The first few of those."""
    return [fold_in(key, i) for i in range(count)]


def jax_key(key: Key) -> Array:
    """A key for NumPyro's distributions."""
    return jax.random.wrap_key_data(jnp.stack(key), impl="threefry2x32")


def uniform(key: Key, shape: tuple[int, ...] = (), block: Array | int = 0) -> Array:
    """Uniforms strictly inside (0, 1), after ``block`` earlier arrays of them with this shape.

    JAX's own include 0, which would make an impossible event happen once in 2²³ draws:
    several times in each sweep of a large data set.
    """
    index: Any = lax.iota(np.uint32, math.prod(shape)).reshape(shape) if shape else np.uint32(0)
    if not isinstance(block, int) or block:
        index += jnp.uint32(block) * np.uint32(math.prod(shape))
    bits = lax.shift_right_logical(output(key, index).high, np.uint32(9))
    return (bits.astype(np.int32).astype(np.float32) + 0.5) * 2.0**-23


def normal(key: Key | None, shape: tuple[int, ...]) -> Array:
    """Standard normals, or their mode if there is no key."""
    if key is None:
        return jnp.zeros(shape, jnp.float32)
    return math.sqrt(2) * lax.erf_inv(2 * uniform(key, shape) - 1)


def logistic(key: Key | None, shape: tuple[int, ...]) -> Array:
    """Thresholds that log odds exceed with their own probability, or 0 if there is no key."""
    if key is None:
        return jnp.zeros(shape, jnp.float32)
    u = uniform(key, shape)
    return jnp.log(u / (1 - u))


def pick(u: Float[Array, "*rows"], weights: Float[Array, "*rows options"]) -> Int[Array, "*rows"]:
    """Choose an option in proportion to its weight, by inverting the distribution at ``u``."""
    return _invert(u, weights)[0]


def pick_among_many(
    u: Float[Array, " rows"], weights: Float[Array, "rows options"]
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """The same choice, and the weights' sum, without a running sum over every option."""
    rows, options = weights.shape
    root = math.isqrt(options)
    blocks = next((b for b in range(root, root // 2, -1) if options % b == 0), root)
    grid = jnp.pad(weights, [(0, 0), (0, -options % blocks)]).reshape(rows, blocks, -1)
    coarse = grid.sum(-1)
    block, rest = _invert(u, coarse)
    return block * grid.shape[-1] + pick(rest, grid[jnp.arange(rows), block]), coarse.sum(-1)


def _invert(u: Array, weights: Array) -> tuple[Array, Array]:
    """The chosen option, and how far into its weight ``u`` fell: itself a uniform."""
    options = jnp.arange(weights.shape[-1], dtype=jnp.int32)
    after = weights @ (options[:, None] <= options).astype(weights.dtype)
    before = after - weights
    target = u[..., None] * after[..., -1:]
    # The last possible option that starts at or below the target. Asking for a positive
    # weight keeps rounding from ever choosing an impossible one.
    chosen = jnp.where((before <= target) & (weights > 0), options, 0).max(-1)
    here = options == chosen[..., None]
    rest = jnp.where(here, (target - before) / weights, 0).sum(-1)
    return chosen, jnp.clip(rest, 1e-6, 1)
