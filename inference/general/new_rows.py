"""What one posterior draw says of some rows: their own latent sites, and their probability."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.general.continuous import draw_gaussians, nuts_step, weak_among
from ibpzoo.inference.general.density import FUSED_FROM, Density, Target
from ibpzoo.inference.general.presence import prior_log_chances, quick_scan, terms_on
from ibpzoo.inference.general.sweep import Chain, Tuning
from ibpzoo.inference.numerics.randomness import Seeds, key_for, split
from ibpzoo.inference.runtime.programs import compiled

ROW_STREAM = 13
"""The stream of random numbers for new rows."""

ENUMERATED = 8
"""A row's probability is summed over every combination of at most this many features."""


@compiled("target", repeated=True, fused_from=FUSED_FROM)
def infer_rows(
    target: Target, arrays: Any, chain: Chain, in_use: Any, seed: Seeds, count: int, warming: int
) -> Chain:
    """Sample the rows' own latent sites by ``count`` sweeps, with the shared ones held.

    Rows may have only the features ``in_use``. The data's weight rises to 1 over the first
    ``warming`` sweeps, so that a row does not stay with the first features that it tries.
    """
    density = Density(target, arrays)
    tuning = Tuning()

    def step(i: Array, chain: Chain) -> Chain:
        scan_key, ellipse_key, nuts_key = split(key_for(seed, ROW_STREAM, i), 3)
        heat = jnp.minimum((i + 1) / (warming + 1), 1).astype(jnp.float32) ** 2
        z = quick_scan(scan_key, density, chain.z, chain.breaks, chain.values, in_use, heat)[0]
        if not target.latent:
            return chain._replace(z=z)
        precisions = chain.curvature.precisions(target, z)
        weak = weak_among(precisions, chain.curvature.prior)
        values = draw_gaussians(ellipse_key, density, z, chain.breaks, chain.values, weak)
        position = z, chain.breaks, values
        held = jnp.zeros(len(z), bool)
        moved = nuts_step(
            nuts_key,
            density,
            *position,
            precisions,
            weak,
            held,
            chain.step_size,
            tuning.max_tree_depth,
        )
        miss = jnp.where(heat < 1, moved.acceptance - tuning.target_accept_prob, 0)
        return chain._replace(
            z=z, values=moved.values, step_size=chain.step_size * jnp.exp(miss / 2)
        )

    return lax.fori_loop(jnp.int32(0), count, step, chain)


@compiled("target", repeated=True, fused_from=FUSED_FROM)
def summed_out(target: Target, arrays: Any, z: Any, breaks: Any, in_use: Any) -> Array:
    """Each row's log probability with its z summed out, starting from the likely explanation ``z``.

    It enumerates the ``ENUMERATED`` of the features ``in_use`` that each row is least sure of. The
    others, which it rarely has or rarely lacks, are taken to be independent.
    """
    density = Density(target, arrays)
    lacking, having = prior_log_chances(density, z, breaks, {})

    def log_joint(z: Array) -> Array:
        return jnp.where(z, having, lacking).sum(0) + terms_on(density, breaks, {}, z).by_row

    gains = lax.map(lambda k: log_joint(z.at[k].set(~z[k])), jnp.arange(len(z))) - log_joint(z)
    gains = jnp.nan_to_num(gains, nan=-jnp.inf)
    ranks = jnp.argsort(jnp.argsort(jnp.where(in_use[:, None], -gains, jnp.inf), 0), 0)
    count = jnp.minimum(in_use.sum(), ENUMERATED)

    def add(pattern: Array, total: Array) -> Array:
        flips = (pattern >> ranks.clip(max=ENUMERATED)) & 1 == 1
        return jnp.logaddexp(total, log_joint(z ^ flips))

    total = lax.fori_loop(0, 2**count, add, jnp.full(z.shape[1], -jnp.inf, jnp.float32))
    return total + jnp.where(ranks < count, 0, jax.nn.softplus(gains)).sum(0)
