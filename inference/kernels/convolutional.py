"""The fast scan for small features that move, under a quadratic likelihood with no missing values.

A feature's correlation with the residual is its correlation with the data, less that with each
other feature where it lies. So the data is transformed once, for every feature and chain, and the
rest is one inverse FFT and a few small patches.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import assign, uniforms_needed
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.shifts import Shifts


def scan_convolutional(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z and R for each planned feature from one FFT of the data, and then the values.

    It serves small features that move, under Gaussian noise. Returns the new state, and each
    feature's Occam factor, which is NaN if it was not visited.
    """
    rows_key, features_key = split(key)
    z, r = when(plan.assign, lambda: _reassign(rows_key, problem, state, plan), (state.z, state.r))
    return scan_features(
        features_key, problem, state._replace(z=z, r=r), plan._replace(assign=False)
    )


def _reassign(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[Array, Array]:
    """Redraw which rows have each planned feature, and where, with the features' values held.

    Each position's score is the feature's correlation with the data, by FFT, less its overlap with
    the row's other features. Returns the new z and r, (features, rows) each.
    """
    shifts = cast(Shifts, problem.placement)
    features = state.features
    precision = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)[0]
    spectra = shifts.spectrum(features, shifts.frame)
    offset = shifts.spectrum(state.offset, shifts.item)
    alone = shifts.match(offset, spectra) + (features**2).sum(1)[:, None] / 2
    patches = shifts.slid(features, features).reshape(state.size, state.size, -1)
    # How far from one feature's position each entry of its patch lies.
    down, across = (
        ((steps + frame - 1) % room - frame + 1).ravel()
        for steps, frame, room in zip(
            np.indices(shifts.room), shifts.frame, shifts.room, strict=True
        )
    )
    present = (state.counts > 0).at[plan.order].max(jnp.arange(state.size) < plan.length)
    others = jnp.argsort(~present)
    (height, width) = shifts.grid

    def visit_tile(tile: Tile, all_z_and_r: tuple[Array, Array]) -> tuple[Array, Array]:
        data_spectrum = shifts.spectrum(tile.x, shifts.item)
        rows = jnp.arange(len(tile.x))[:, None]
        shape = state.size, uniforms_needed(shifts.r_prior), len(tile.x)
        u = None if plan.greedy else uniform(tile.key(key), shape)

        def visit(i: Array, tile_z_and_r: tuple[Array, Array]) -> tuple[Array, Array]:
            (z, r) = tile_z_and_r
            k = plan.order[i]

            def take_out(n: Array, scores: Array) -> Array:
                j = others[n]
                top, left = jnp.divmod(r[j, :, None].astype(jnp.int32), width)
                top = top + down
                left = left + across
                near = (top >= 0) & (top < height) & (left >= 0) & (left < width)
                near &= z[j, :, None] & (j != k)
                at = jnp.where(near, top * width + left, height * width)
                return scores.at[rows, at].add(-patches[k, j], mode="drop")

            scores = shifts.match(data_spectrum, spectra[k]) - alone[k]
            scores = precision * lax.fori_loop(0, max_over_chains(present.sum()), take_out, scores)
            odds = problem.prior.log_odds(state, k, tile)
            new = assign(u if u is None else u[k], shifts.r_prior, odds, scores)
            drawn = new.z[0] & tile.row_mask, new.r[0].astype(r.dtype)
            has, transforms = choose(i < plan.length, drawn, (z[k], r[k]))
            return z.at[k].set(has), r.at[k].set(transforms)

        z, r = lax.fori_loop(
            0, max_over_chains(plan.length), visit, (tile.of(state.z), tile.of(state.r))
        )
        return tile.into(all_z_and_r[0], z), tile.into(all_z_and_r[1], r)

    return problem.data.fold(visit_tile, (state.z, state.r))
