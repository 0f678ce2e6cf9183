"""The moves that redraw what no row's choices bear on: hyperparameters and unused features."""

from __future__ import annotations

import jax.numpy as jnp

from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import own_key


def draw_params(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the likelihood's hyperparameters and then the unused features, from their prior.

    This relies on the scan's statistics, so no move before it may change the activation.
    """
    likelihood = problem.likelihood
    used = state.counts > 0
    params_key, prior_key = split(key)
    params = likelihood.draw_params(
        params_key, state.params, state.statistics, state.features, used
    )
    no_data = tuple(jnp.zeros_like(values) for values in likelihood.basis(state.features))
    unused = likelihood.draw_feature(prior_key, params, no_data)
    features = jnp.where(used[:, None], state.features, unused)
    return state._replace(params=params, features=features), Info()


def draw_unused(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the type and transformations of each unused feature, which a scan may pass over."""
    r_prior = problem.placement.r_prior
    used = state.counts > 0
    type_key, row_key = split(key)
    types = pick(uniform(type_key, (state.size,)), jnp.exp(r_prior.types))
    r = r_prior.draw(types[:, None], *uniform(own_key(row_key), (2, *state.r.shape)))
    r = jnp.where(used[:, None], state.r, r.astype(state.r.dtype))
    return state._replace(types=jnp.where(used, state.types, types), r=r), Info()


HYPERPARAMETERS = Move("hyperparameters", draw_params, keeps_z=True)


UNUSED_POSES = Move("unused_poses", draw_unused, keeps_z=True)
