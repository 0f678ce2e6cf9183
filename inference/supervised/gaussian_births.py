"""Births and deaths of bits in the linear-Gaussian model, with all the features summed out.

A new bit either splits the classes, or follows a direction in what the other bits leave of X.
"""

from __future__ import annotations

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Info, Move, Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gram import precisions_of, scan_gram
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.randomness import fold_in, normal, pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import all_rows, own_key, sum_over_devices
from ibpzoo.inference.supervised.births import Jump, Pair, Splits, birth_or_death, with_stick

ROUNDS = 3
"""How many times a direction and the rows that follow it are fitted to each other."""


def change_length(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Propose the birth or the death of one bit, and then redraw the features and the offset."""
    fill_key, jump_key, refit_key = split(key, 3)
    data = problem.data
    if data.observed is not None:  # a draw for each missing value serves both steps
        noise = normal(own_key(fill_key), data.x.shape) * precisions_of(problem, state)[0] ** -0.5
        drawn = state.offset + state.z.T @ state.features + data.width.only(noise)
        x = jnp.where(data.observed, data.x, drawn) * data.row_mask[:, None]
        sums = jnp.stack([x, x**2]).reshape(2, data.tiles, -1, data.pixels).sum(2).swapaxes(0, 1)
        data = dataclasses.replace(data, x=x, observed=None, missing=False, sums=sums)
        problem = problem._replace(data=data)
    centred = (data.x - state.offset) * data.row_mask[:, None]

    def splits_for(key: Key, jump: Jump) -> Splits:
        others = state._replace(z=state.z.at[jump.k].set(False))
        residual = centred - others.z.T @ _regression(problem, others, centred)[0]
        by_data = _along_residual(fold_in(key, 0), problem, state, residual)
        return choose(uniform(fold_in(key, 1)) < 0.5, Splits.of_classes(key, problem), by_data)

    def pair_for(key: Key, jump: Jump, with_bit: State, without: State) -> Pair:
        with_bit, without, log_odds = _with_sticks(key, problem, jump, with_bit, without)
        evidence = [_regression(problem, one, centred)[1] for one in (with_bit, without)]
        return Pair(with_bit, without, log_odds + (evidence[0] - evidence[1]).sum())

    state, accepted = birth_or_death(jump_key, problem, state, splits_for, pair_for)
    refit_all = Plan(jnp.arange(state.size), jnp.int32(state.size), assign=False)
    return scan_gram(refit_key, problem, state, refit_all)[0], Info(accepted)


def _regression(problem: Problem, state: State, centred: Array) -> tuple[Array, Array]:
    """The features' posterior means given Z, and each pixel's log evidence up to a constant.

    ``centred`` is the data less the offset, and 0 in padding.
    """
    noise, prior, _ = precisions_of(problem, state)
    z = state.z.astype(jnp.float32)
    gram, products = sum_over_devices((z @ z.T, z @ centred))
    eigenvalues, axes = jnp.linalg.eigh(gram)
    information = eigenvalues.clip(0)[:, None] * noise
    means = axes @ (axes.T @ products * noise / (information + prior))
    # From the residuals, as float32 would lose their size in a difference of sums.
    squares = sum_over_devices(((centred - z.T @ means) ** 2).sum(0))
    cost = squares * noise + (means**2 * prior + jnp.log1p(information / prior)).sum(0)
    return means, problem.data.width.only(-cost / 2)


def _along_residual(key: Key, problem: Problem, state: State, residual: Array) -> Splits:
    """Columns whose rows resemble a random row, in the (rows, pixels) ``residual``."""
    data = problem.data
    u = uniform(key, (2,))
    real = all_rows(data.row_mask)
    residual = all_rows((residual * jnp.sqrt(precisions_of(problem, state)[0])).T).T
    likeness = jnp.where(real, residual @ residual[pick(u[0], real.astype(jnp.float32))], -math.inf)
    count = ((data.n / 2) ** u[1]).astype(jnp.int32)
    slip = 1 / (data.n + 2) / 4

    def refit(_: int, chances: Array) -> Array:
        direction = chances @ residual / (chances.sum() + 1)
        prior_odds = jax.scipy.special.logit(chances.sum() / (data.n + 1))
        odds = prior_odds + residual @ direction - direction @ direction / 2
        return (real * jax.nn.sigmoid(odds).clip(slip, 1 - slip)).astype(jnp.float32)

    nearest = (likeness >= jnp.sort(likeness)[-count.clip(1)]).astype(jnp.float32)
    chances = lax.fori_loop(0, ROUNDS, refit, nearest)
    return Splits(jnp.zeros(len(real), jnp.int32), jnp.float32(0.5), jnp.stack([chances] * 2))


def _with_sticks(key: Key, problem: Problem, jump: Jump, with_bit: State, without: State) -> Pair:
    """Propose the stick of whichever state is new, and weigh the two columns under their sticks."""
    shock_key, stick_key = split(key)
    k, rows, count = jump.k, problem.data.n, with_bit.counts[jump.k].clip(1)
    centre = jnp.log(count / (rows + 1))
    spread = 1.2 * jnp.sqrt(1 / count - 1 / (rows + 1))
    born, dead = centre + spread * normal(shock_key, ()), jump.floor * uniform(stick_key)
    present = with_bit.log_sticks[k]
    used, unused = choose(jump.is_birth, (born, present), (present, dead))
    log_lacking = [jnp.log(-jnp.expm1(log_stick)) for log_stick in (used, unused)]
    log_odds = count * used + (rows - count) * log_lacking[0] - rows * log_lacking[1]
    log_odds -= jnp.log(-jump.floor) + log_pdf((used - centre) / spread) - jnp.log(spread)
    log_odds = jnp.where((used > jump.floor) & (used < 0), log_odds, -math.inf)
    return Pair(with_stick(with_bit, k, used), with_stick(without, k, unused), log_odds)


BIRTH_OR_DEATH = Move("birth_or_death", change_length)
