"""The exact move for rows: redraw one feature's presence and amplitude, as the others make room.

Features overlap, so a row can seldom take or drop one while its other amplitudes stay as they are.
A visit therefore moves along a line, on which the others give up what the visited feature explains.
The line comes from a quadratic approximation to the row's log-likelihood, and the point on it is
proposed from that too. A Metropolis-Hastings test against the true density follows.

The approximation is made about a fit that depends on the data and the shared variables, and never
on the row's own. So the line is the same from any point on it, and the move has a Jacobian of 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts import cells, elimination
from ibpzoo.inference.counts.amplitudes import AmplitudePrior, conditional
from ibpzoo.inference.data.rows import Tile

if TYPE_CHECKING:
    from jaxtyping import Float, Int

UNIFORMS = 5
"""How many uniforms one visit takes for each row."""

ABSENT_WEIGHT = 0.25
"""How often a row visits a feature that it lacks, beside one that it has."""

PLAIN_SHARE = 0.3
"""The share of visits in which the others make no room. Only those change a row's total much."""

LEAST_CHANCE = 0.02
"""The least probability of proposing presence, or absence, in case the approximation is wrong."""

LOGISTIC_SCALE = 0.6
"""The scale of the logistic proposal for a log amplitude, in its standard deviations."""


class SharedByRows(NamedTuple):
    """All that the rows share, and are independent given.

    Attributes:
        features: each sums to 1.
        pairs: ``elimination.pairs_of`` them.
        log_odds: the prior log odds that a row has each feature.
        weights: how often a row visits each feature if it lacks it. It never has one with 0.
    """

    features: Float[Array, "features columns"]
    pairs: Float[Array, "pairs columns"]
    log_odds: Float[Array, " features"]
    weights: Float[Array, " features"]
    prior: AmplitudePrior
    dispersion: Array

    def log_density(self, tile: Tile, loads: Array) -> Float[Array, " rows"]:
        """The log density of each row's data, Z and log amplitudes, up to terms without those two.

        ``loads`` is Z times the amplitudes.
        """
        z = loads > 0
        fits = cells.row_fits(tile, cells.means_of(loads, self.features), self.dispersion)
        odds = jnp.where(z, self.log_odds[:, None], 0).sum(0)
        return fits + odds + self.prior.log_prob(z, logs_of(loads))


class Approximation(NamedTuple):
    """Each row's log-likelihood in its loads w, as ``pull``·w - w·G·w/2.

    Attributes:
        loads: the rough fit about which it was made.
        scaled, units: G with a ridge for the prior, from ``elimination.with_unit_diagonal``.
        ridge: what that adds to the diagonal of ``scaled``.
    """

    loads: Float[Array, "features rows"]
    pull: Float[Array, "features rows"]
    scaled: Float[Array, "features features rows"]
    units: Float[Array, "features rows"]
    ridge: Float[Array, "features rows"]


class Position(NamedTuple):
    """Where some rows stand.

    Attributes:
        loads: Z times the amplitudes.
        regressions: the approximation's scaled matrices, with each row's features pivoted in.
        log_density: the model's, at ``loads``.
    """

    loads: Float[Array, "features rows"]
    regressions: Float[Array, "features features rows"]
    log_density: Float[Array, " rows"]


Bridge = Callable[[Array, Array], Array]
"""From loads and the model's log density at them, to that of another distribution to sample."""


def logs_of(loads: Array) -> Array:
    """The log amplitudes, or 0 where a row lacks the feature."""
    return jnp.log(jnp.where(loads > 0, loads, 1))


def approximation(model: SharedByRows, tile: Tile, updates: int) -> Approximation:
    """Approximate a tile's log-likelihood, about a fit by so many multiplicative ``updates``."""
    features = model.features
    chances = jnp.where(model.weights > 0, jax.nn.sigmoid(model.log_odds) ** 0.5, 0)[:, None]
    seen = (tile.observed * jnp.ones_like(tile.x)).mean(1)
    totals = (tile.x.sum(1) + 1) / (seen + 1e-3)

    def update(_: int, loads: Array) -> Array:
        mean = cells.means_of(loads, features)
        weights = cells.precisions(tile, mean, model.dispersion)
        observed, expected = (features @ (weights * values).T for values in (tile.x, mean))
        return (loads * observed + 0.1 * chances) / (expected + 0.1 / totals)

    loads = lax.fori_loop(0, updates, update, totals * chances / (chances.sum() + 1e-20))
    mean = cells.means_of(loads, features)
    weights = cells.precisions(tile, mean, model.dispersion)
    # With this curvature, and not Fisher's, a count of 0 has its true, linear log-likelihood.
    curvatures = weights * tile.x / mean
    gram = elimination.as_matrices(model.pairs @ curvatures.T, len(features))
    pull = features @ (weights * (2 * tile.x - mean)).T
    ridge = ((loads + 0.02 * totals) * model.prior.spreads[:, None]) ** -2
    scaled, units = elimination.with_unit_diagonal(gram, ridge)
    return Approximation(loads, pull, scaled, units, ridge * units**2 + elimination.RIDGE)


def position_at(model: SharedByRows, tile: Tile, about: Approximation, loads: Array) -> Position:
    """The position of a tile's rows at these ``loads``."""
    regressions = elimination.pivoted_in(about.scaled, loads > 0)[0]
    return Position(loads, regressions, model.log_density(tile, loads))


def visit(
    u: Float[Array, "uniforms rows"],
    model: SharedByRows,
    tile: Tile,
    about: Approximation,
    position: Position,
    holds_z: bool = False,
    bridge: Bridge = lambda loads, log_density: log_density,
) -> Position:
    """Let each row redraw one feature, chosen at random.

    Args:
        u: ``UNIFORMS`` uniforms for each row.
        holds_z: whether to redraw only the amplitudes of features that the rows have.
        bridge: gives the distribution to leave invariant. By default it is the model's.
    """
    loads = position.loads
    z = loads > 0
    weights = jnp.where(z, 1, model.weights[:, None] * (not holds_z))
    feature = _chosen(u[0], weights)
    chosen = jnp.arange(len(z))[:, None] == feature

    def of_chosen(values: Array) -> Array:
        return elimination.entries_at(values, feature)

    old = of_chosen(loads)
    had = old > 0
    column = elimination.entries_at(position.regressions, feature)
    pivot = of_chosen(column)
    makes_room = u[1] > PLAIN_SHARE
    room = jnp.where(z & makes_room, jnp.where(had, column / pivot, -column), 0)
    scaled_direction = jnp.where(chosen, 1, room)
    unit = of_chosen(about.units)
    direction = jnp.where(chosen, 1, room * about.units / unit)
    base = jnp.where(chosen, 0, loads - old * direction)
    others = z & ~chosen

    # G times the direction. With room made, only the ridge keeps that from 0 for the others.
    unexplained = chosen * jnp.where(had, -1 / pivot, pivot)
    bend = jnp.where(makes_room, unexplained, elimination.entries_at(about.scaled, feature))
    bend = (bend - about.ridge * scaled_direction) / (about.units * unit)
    expected = model.prior.given_others(others, jnp.log(jnp.maximum(base, about.loads / 4 + 1e-6)))
    logs, evidence = conditional(
        (direction * about.pull - bend * base).sum(0),
        (direction * bend).sum(0).clip(0),
        expected._replace(mean=of_chosen(expected.mean), variance=of_chosen(expected.variance)),
    )

    # A row visits a feature more often if it has it, which counts as part of the target.
    rest = jnp.where(chosen, 0, weights).sum(0)
    weight = model.weights[feature] + 1e-30
    bias = jnp.log((rest + weight) / (weight * (rest + 1)))
    chance = jax.nn.sigmoid(evidence + model.log_odds[feature] + bias)
    can_lack = ((base > 0) == others).all(0) & (not holds_z)
    chance = jnp.where(can_lack, chance.clip(LEAST_CHANCE, 1 - LEAST_CHANCE), 1)
    scale = LOGISTIC_SCALE * jnp.sqrt(logs.variance)
    has = u[2] < chance
    new = jnp.where(has, jnp.exp(logs.mean + scale * jnp.log(u[3] / (1 - u[3]))), 0)
    proposed = base + new * direction

    def log_weight(loads: Array, amplitude: Array, log_density: Array) -> Array:
        """The target over the proposal. The line is straight in the amplitudes, not their logs."""
        distance = jnp.abs(logs_of(amplitude) - logs.mean) / scale
        offered = jnp.log(chance / scale) - distance - 2 * jnp.log1p(jnp.exp(-distance))
        of_visited = jnp.where(amplitude > 0, bias - offered, -jnp.log1p(-chance))
        return bridge(loads, log_density) - jnp.where(others, logs_of(loads), 0).sum(0) + of_visited

    is_valid = ((proposed > 0) == jnp.where(chosen, has, z)).all(0) & (feature >= 0) & tile.row_mask
    proposed = jnp.where(is_valid, proposed, loads)
    log_density = model.log_density(tile, proposed)
    ratio = log_weight(proposed, new, log_density) - log_weight(loads, old, position.log_density)
    accepted = is_valid & (ratio > jnp.log(u[4]))
    is_flip = accepted & (has != had)
    return Position(
        jnp.where(accepted, proposed, loads),
        elimination.pivoted(position.regressions, jnp.where(is_flip, feature, -1), column),
        jnp.where(accepted, log_density, position.log_density),
    )


def _chosen(u: Array, weights: Float[Array, "features rows"]) -> Int[Array, " rows"]:
    """Choose a feature in each row, in proportion to its weight, or -1 if no feature has any."""
    places = jnp.arange(len(weights), dtype=jnp.int32)[:, None]
    before = (places > places.T).astype(jnp.float32) @ weights
    has_begun = (before <= u * weights.sum(0)) & (weights > 0)
    return jnp.where(has_begun, places, -1).max(0)
