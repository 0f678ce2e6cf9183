"""Swapping who has a feature with who has not.

With an offset and no transformations, (z, y, offset) and (1 - z, -y, offset + y) give the same
activation. No path of single changes joins the two, so the move is made outright.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import OffsetLikelihood
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.sticks import log_complement
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import logistic
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.identity import Identity


def can_complement(placement: Placement, has_offset: bool) -> bool:
    """Whether a model gives the same activation when a feature is swapped for its complement.

    The complement is the negated feature, in the rows that lacked it. That needs an offset to
    absorb the feature, and no transformations.
    """
    return has_offset and isinstance(placement, Identity)


def complement(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Offer each feature its complement, with 1 - π for its stick.

    The complement is the negated feature, in the rows that lacked it, with the feature added to the
    offset.

    Only the priors can tell the two apart. The choice is a Gibbs step between them,
    as a Metropolis step would flip an even match every time.
    """
    likelihood = cast(OffsetLikelihood, problem.likelihood)
    thresholds = logistic(key, (state.size,))
    flipped = log_complement(state.log_sticks)
    possible = flipped < 0  # a tiny stick's complement rounds to 1

    def offer(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        log_sticks, offset = carry
        feature = state.features[k]
        new = log_sticks.at[k].set(flipped[k])
        odds = state.alpha * (new.min() - log_sticks.min()) + log_sticks[k] - flipped[k]
        odds += likelihood.complement_odds(state.params, feature, offset)
        flip = possible[k] & (odds > thresholds[k])
        return choose(flip, (new, offset + feature), carry), flip

    (log_sticks, offset), flips = lax.scan(
        offer, (state.log_sticks, state.offset), jnp.arange(state.size)
    )
    state = state._replace(
        log_sticks=log_sticks,
        offset=offset,
        features=jnp.where(flips[:, None], -state.features, state.features),
        z=state.z ^ (flips[:, None] & problem.data.row_mask),
    )
    return state, Info(flips.mean(dtype=jnp.float32))


COMPLEMENT = Move("complement", complement)
