"""The occurrences in some rows, given the features. Each row's random numbers are its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.parts import Params
from ibpzoo.inference.interfaces.state import Plan, Problem, State
from ibpzoo.inference.kernels.heavy_tails import reweighted
from ibpzoo.inference.numerics.randomness import Key, fold_in, jax_key, key_for
from ibpzoo.inference.occurrences.blocks import Blocks, Cut, each_block
from ibpzoo.inference.occurrences.cells import Cells, inner
from ibpzoo.inference.occurrences.lists import Occurrences, activation_of, places_of
from ibpzoo.inference.occurrences.passes import chosen_by, improved, redrawn
from ibpzoo.inference.occurrences.prior import blank
from ibpzoo.inference.occurrences.rates import log_none
from ibpzoo.inference.occurrences.steps import NEVER, Dictionary, offer, without
from ibpzoo.inference.predict.new_rows import row_keys
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float

TOLLS = 1 / 2, 1 / 4, 1 / 8, 1 / 24, 1 / 72
"""In the first passes, an occurrence must gain these shares of what the strongest feature can."""

STREAM = 3


class Shared(NamedTuple):
    """All that rows share. The features in use come first."""

    features: Any
    offset: Any
    log_sticks: Any
    types: Any
    params: Params
    rate: Any
    spreads: Any
    in_use: Any

    def state(self, problem: Problem, found: Occurrences | None = None) -> State:
        """One with these occurrences, or with none."""
        own = self._asdict() | (found._asdict() if found else {})
        del own["in_use"]
        return blank(problem, len(self.features))._replace(**own)

    @property
    def plan(self) -> Plan:
        """One that visits those in use."""
        return Plan(jnp.arange(len(self.features), dtype=jnp.int32), self.in_use)


@compiled(repeated=True)
def likeliest(
    problem: Problem, given: Shared, seed: Array, tickets: Array, rounds: Array
) -> Occurrences:
    """Each row's best explanation, after so many ``rounds`` of explaining each block afresh.

    A block may hold only the edge of a strong occurrence, and weak features would rush in to
    explain that. So where items are cut, the strongest come first.
    """
    tolls = jnp.array((*TOLLS * any(Cut.of(places_of(problem)).split), 0), jnp.float32)
    first, strengths = len(tolls), _strengths(problem, given)

    def one_round(i: Array, found: Occurrences) -> Occurrences:
        state, key = given.state(problem, found), key_for(seed, STREAM, i)
        afresh, toll = (
            (i >= first) & (i < first + rounds),
            tolls[jnp.minimum(i, first - 1)] * strengths.max(),
        )
        if problem.tails:  # an occurrence that is not yet found must not pass for wild values
            wide = given.params | {"noise": given.params["noise"] * jnp.sqrt(1 + toll)}
            state = reweighted(problem, state._replace(params=wide))._replace(params=given.params)
        own = problem.completed(state)
        toll = jnp.where(strengths >= toll, toll, -NEVER)[:, None]  # or a large amplitude would do
        return Occurrences.of(improved(key, own, state, given.plan, afresh, tickets, toll))

    return lax.fori_loop(0, first + rounds + 1, one_round, Occurrences.of(given.state(problem)))


@compiled(repeated=True)
def swept(
    problem: Problem, given: Shared, seed: Array, tickets: Array, found: Occurrences, step: Array
) -> Occurrences:
    """The occurrences after one more exact sweep."""
    state = given.state(problem, found)
    if tails := problem.tails:
        residuals = problem.data.x - _flat(problem, state)
        draw = jax.vmap(tails.weights, (0, None, 0, 0))
        seen = jnp.broadcast_to(problem.data.tile(0).observed, residuals.shape)
        weights = draw(row_keys(seed, tickets, -1 - step), given.params, residuals, seen)
        state = state._replace(cell_weights=weights)
    key = key_for(seed, STREAM, -1 - step)
    return Occurrences.of(redrawn(key, problem.completed(state), state, given.plan, tickets))


@compiled()
def activation(problem: Problem, given: Shared, found: Occurrences) -> Float[Array, "rows pixels"]:
    """That of these occurrences."""
    return _flat(problem, given.state(problem, found))


@compiled()
def mean(problem: Problem, given: Shared, found: Occurrences) -> Float[Array, "rows pixels"]:
    """The mean of the data, given them."""
    made = _flat(problem, given.state(problem, found))
    return problem.likelihood.distribution(given.params, made).mean


@compiled()
def sample(
    problem: Problem, given: Shared, seed: Array, tickets: Array, found: Occurrences
) -> Float[Array, "rows pixels"]:
    """New data, given them."""

    def one(key: Key, made: Array) -> Array:
        cells = problem.likelihood.distribution(given.params, made)
        return cells.sample(jax_key(fold_in(key, 0))).astype(jnp.float32)

    return jax.vmap(one)(row_keys(seed, tickets, 0), _flat(problem, given.state(problem, found)))


@compiled(repeated=True)
def log_probability(problem: Problem, given: Shared, found: Occurrences) -> Float[Array, " rows"]:
    """Roughly each row's log probability, with no tempering, from its likeliest explanation.

    Each occurrence is summed over every other that could stand in its place, or none, with the rest
    held. So is one more in each block.
    """
    state = reweighted(problem, given.state(problem, found))._replace(temperature=None)
    own = problem.completed(state)
    known = Dictionary.of(own, state, given.plan)

    def visit(blocks: Blocks) -> tuple[Occurrences, Array]:
        there, ready = blocks.found.owners > 0, known.within(blocks)

        def add(i: Array, total: Array) -> Array:
            slot = jnp.full(len(there), jnp.maximum(i - 1, 0))
            taken = (i > 0) & there[:, slot[0]]
            rest = without(known, blocks, slot, taken)
            gains = rest.cells.gains(own, given.params, rest.activation)
            step = blocks.activation - rest.activation
            gained = rest.cells.change(own, given.params, rest.activation, step)
            others = jax.nn.softplus(offer(ready, rest, gains, blocks.keys, exact=True).total)
            return total + jnp.where(taken | (i == 0), others - gained, 0)

        total = lax.fori_loop(0, there.sum(1).max() + 1, add, jnp.zeros(len(there), jnp.float32))
        return blocks.found, total

    chosen, key = chosen_by(given.plan), Key(jnp.uint32(0), jnp.uint32(0))
    around = each_block(key, own, state, chosen, None, visit)[1]
    x, weights = Cells.whole(problem)
    cells = problem.likelihood.distribution(given.params, _flat(problem, state)).log_prob(x)
    fit = jnp.einsum("np,np->n", jnp.where(weights > 0, cells, 0), weights)
    return fit + around + jnp.where(chosen, log_none(own, state), 0).sum()


def _strengths(problem: Problem, given: Shared) -> Array:
    """What one occurrence of each feature would gain, alone and with no noise."""
    likelihood, state = problem.likelihood, given.state(problem)
    level = jnp.resize(given.offset, given.features.shape[1]) + 0 * given.features
    x = likelihood.distribution(given.params, level + given.features).mean
    pairs = zip(
        likelihood.gains(given.params, x, level), likelihood.basis(given.features), strict=True
    )
    each = sum(inner(gain + 0 * level, own) for gain, own in pairs) / cast(Array, state.temperature)
    return jnp.where(chosen_by(given.plan), each, 0).clip(0)


def _flat(problem: Problem, state: State) -> Array:
    return activation_of(places_of(problem), state)
