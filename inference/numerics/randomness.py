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

_QUANTILE_SERIES = (
    (2.81022636e-08, -0.000200214257),
    (3.43273939e-07, 0.000100950558),
    (-3.5233877e-06, 0.00134934322),
    (-4.39150654e-06, -0.00367342844),
    (0.00021858087, 0.00573950773),
    (-0.00125372503, -0.0076224613),
    (-0.00417768164, 0.00943887047),
    (0.246640727, 1.00167406),
    (1.50140941, 2.83297682),
)
"""From the highest power down, the coefficients of ``normal_at`` in the centre and in the tails."""


def chain_seeds(seed: int, chains: int) -> np.ndarray:
    """(chains, 2): the two raw words of each chain, from a fit's seed."""
    sequences = np.random.SeedSequence(seed).spawn(chains)
    return np.stack([sequence.generate_state(2) for sequence in sequences])


def key_for(seed: Seeds, stream: int, step: Array | int) -> Key:
    """The random key of one step in one phase of a chain.

    ``seed`` is the chain's two raw words, ``stream`` numbers the phase, such as the search or the
    sweeps, and ``step`` numbers the step.
    """
    return fold_in(fold_in(Key(seed[0], seed[1]), stream), step)


def fold_in(key: Key, number: Seeds | int) -> Key:
    """Derive a new random key from ``key`` and a number, a different one for each number.

    Swapping the key's halves keeps the new keys apart from its own draws.
    """
    return output(Key(key.low, key.high), number)


def split(key: Key, count: int = 2) -> list[Key]:
    """Derive ``count`` independent random keys from one, by folding in 0, 1, 2 and so on."""
    return [fold_in(key, i) for i in range(count)]


def jax_key(key: Key) -> Array:
    """Convert a SplitMix key to one of JAX's own, as NumPyro's distributions need."""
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
    return normal_at(uniform(key, shape))


def normal_at(u: Array) -> Array:
    """The standard normal's quantile at each of some draws of ``uniform``.

    It is Giles's (2011) approximation, as XLA's ``erf_inv`` is, but from operations that a CPU
    vectorizes.
    """
    depth = -jnp.log(4 * u * (1 - u))
    is_central = depth < 5
    x = jnp.where(is_central, depth - 2.5, jnp.sqrt(depth) - 3)
    ratio: Any = 0.0
    for central, tail in _QUANTILE_SERIES:
        ratio = ratio * x + jnp.where(is_central, np.float32(central), np.float32(tail))
    return math.sqrt(2) * ratio * (2 * u - 1)


def logistic(key: Key | None, shape: tuple[int, ...]) -> Array:
    """Standard logistic draws, or zeros if there is no key.

    They serve as thresholds: log odds exceed one with just the probability that they stand for.
    """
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
    """Choose one option for each row in proportion to its weight, at the uniforms ``u``.

    It chooses a block and then an option in it, to avoid a running sum over every option. Returns
    the chosen indices, and the sum of each row's weights.
    """
    rows, options = weights.shape
    root = math.isqrt(options)
    blocks = next((b for b in range(root, root // 2, -1) if options % b == 0), root)
    grid = jnp.pad(weights, [(0, 0), (0, -options % blocks)]).reshape(rows, blocks, -1)
    coarse = grid.sum(-1)
    block, rest = _invert(u, coarse)
    return block * grid.shape[-1] + pick(rest, grid[jnp.arange(rows), block]), coarse.sum(-1)


def _invert(u: Array, weights: Array) -> tuple[Array, Array]:
    """Choose an option on the last axis of ``weights``, by inverting their distribution at ``u``.

    Returns the option's index, and how far into its weight ``u`` fell, which is itself a uniform.
    """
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
