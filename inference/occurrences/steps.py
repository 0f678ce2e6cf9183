"""One step in each block: take an occurrence out, and put any one in, or none.

So a step is a birth, a death, a shift, or a change of pose or of feature, whichever suits the data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import Pairs
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import best_transform
from ibpzoo.inference.numerics.randomness import fold_in, pick_among_many, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences import amplitudes
from ibpzoo.inference.occurrences.blocks import Blocks, Cut
from ibpzoo.inference.occurrences.cells import inner, is_quadratic, under
from ibpzoo.inference.occurrences.correlation import correlated, filter_of, transformed
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import log_odds_of
from ibpzoo.inference.occurrences.spreads import Spreads, spreads_of

if TYPE_CHECKING:
    from jaxtyping import Float

NEVER = -1e30
"""The log odds of what cannot be. Unlike -inf, it can be subtracted from itself."""


class Dictionary(NamedTuple):
    """The features that a pass may place, ready for its steps."""

    problem: Problem
    state: State
    plan: Plan
    posed: Float[Array, "features poses box"]
    filters: Pairs
    odds: Float[Array, "features poses"]
    """The prior log odds of an occurrence at any one centre."""
    steady: Any = None
    """(planned features, blocks, transforms): the part of a score that no step changes."""
    precisions: Any = None
    """The same for those of amplitudes."""

    @classmethod
    def of(cls, problem: Problem, state: State, plan: Plan) -> Dictionary:
        """Those in the plan."""
        places = places_of(problem)

        def filters(k: Array | int) -> Pairs:
            return tuple(filter_of(places, a) for a in problem.likelihood.basis(state.features[k]))

        def add(i: Array, every: Pairs) -> Pairs:
            k = plan.order[i]
            return tuple(a.at[k].set(own) for a, own in zip(every, filters(k), strict=True))

        blank = tuple(
            jnp.zeros((state.size, *a.shape), a.dtype) for a in jax.eval_shape(filters, 0)
        )
        every = lax.fori_loop(0, plan.length, add, blank)
        odds = log_odds_of(problem, state)
        return cls(problem, state, plan, places.posed(state.features), every, odds.clip(NEVER))

    def within(self, blocks: Blocks) -> Dictionary:
        """The same, for steps in these blocks."""
        places = places_of(self.problem)
        state = self.state
        count = len(blocks.live)
        allowed = _allowed(self, blocks)
        gains = blocks.cells.gains(self.problem, state.params, blocks.activation)
        last = (transformed(places, gains[-1]),)

        def add(i: Array, both: tuple[Array, Any]) -> tuple[Array, Any]:
            (steady, precisions) = both
            k = self.plan.order[i]
            own = jnp.where(allowed, self.odds[k, :, None], NEVER).reshape(count, -1)
            if is_quadratic(self.problem):  # its second gain does not depend on the activation
                term = correlated(places, last, (self.filters[-1][k],))
                if state.get(Spreads):
                    precisions = precisions.at[i].set((-2 * term).clip(0))
                    term = amplitudes.log_narrowing((-2 * term).clip(0), spreads_of(state)[k])
                own += term
            return steady.at[i].set(own), precisions

        blank = jnp.zeros((state.size, count, allowed[0].size), jnp.float32)
        both = lax.fori_loop(
            0, self.plan.length, add, (blank, blank if state.get(Spreads) else None)
        )
        return self._replace(steady=both[0], precisions=both[1])

    def spread(self, owners: Array) -> Array:
        """That of these features' amplitudes."""
        return spreads_of(self.state)[owners - 1]


class Offer(NamedTuple):
    """For each block, the feature that was chosen."""

    owner: Array
    scores: Float[Array, "blocks transforms"]
    """Its log odds in each pose at each centre."""
    total: Array
    """The log of the summed odds of all the features, or else the best's."""


def step(
    known: Dictionary, blocks: Blocks, slot: Array, keys: Key | None, favour: Any = None
) -> Blocks:
    """Redraw one slot of each live block, or with no keys, give it its mode.

    ``favour`` scales each feature's score in each block, so that a search tries other choices.
    """
    places = places_of(known.problem)
    each = jnp.arange(len(slot))
    old = blocks.found.map(lambda a: a[each, slot])
    rest = without(known, blocks, slot)
    gains = rest.cells.gains(known.problem, known.state.params, rest.activation)
    owner, scores, total = offer(known, rest, gains, keys and fold_in(keys, 0), favour)

    u = keys and uniform(keys, (5, 1))
    where = best_transform(scores)
    born = total > 0
    if u is not None:
        where = pick_among_many(u[0], jnp.exp(scores - scores.max(1, keepdims=True)))[0]
        # The slot was one of m + 1: any of the block's m occurrences, or none.
        others = (rest.found.owners > 0).sum(1)
        born = u[1] < jax.nn.sigmoid(total + jnp.log((others + 1) / (others + 2)))
    pose, down, across = jnp.unravel_index(where, (len(places.reads), *Cut.of(places).centres))
    r = places.joined(pose, blocks.first + jnp.stack([down, across], -1)).astype(jnp.int32)
    new = Occurrences((owner * born).astype(old.owners.dtype), r * born, None)
    kept = blocks.live & ~(born & _holds(rest.found, new))
    if old.amplitudes is not None:
        sums = _pull(known, rest, gains, new)
        new = new._replace(
            amplitudes=amplitudes.draw(places.signed, None if u is None else u[2:4], *sums)
        )
        if u is not None:  # the scores were rough, so this is a Metropolis step
            after = amplitudes.shortfall(places.signed, *sums) * born
            before = amplitudes.shortfall(places.signed, *_pull(known, rest, gains, old))
            kept &= jnp.log(u[4]) < after - jnp.where(old.owners > 0, before, 0)
    new = new.map(lambda a, b: jnp.where(kept, a, b), old)
    found = blocks.found.map(lambda a, b: a.at[each, slot].set(b), new)
    return rest._replace(found=found, activation=_added(known, rest, new, 1))


def without(known: Dictionary, blocks: Blocks, slot: Array, where: Any = True) -> Blocks:
    """The blocks with one slot of each emptied."""
    each = jnp.arange(len(slot))
    old = blocks.found.map(lambda a: a[each, slot]).only(where)
    owners = blocks.found.owners.at[each, slot].add(-old.owners)
    activation = _added(known, blocks, old, -1)
    return blocks._replace(found=blocks.found._replace(owners=owners), activation=activation)


def offer(
    known: Dictionary,
    blocks: Blocks,
    gains: Pairs,
    keys: Key | None,
    favour: Any = None,
    exact: bool = False,
) -> Offer:
    """Choose a feature to add to each block, by its summed odds, or with no keys by its best."""
    places = places_of(known.problem)
    state = known.state
    count = len(blocks.live)
    steady = known.steady
    precisions = known.precisions
    spectra = tuple(
        transformed(places, gain) for gain in gains[: 1 if is_quadratic(known.problem) else None]
    )

    def visit(i: Array, so_far: Offer) -> Offer:
        k = known.plan.order[i]
        scores = correlated(places, spectra, tuple(own[k] for own in known.filters[: len(spectra)]))
        if state.get(Spreads):
            sums = places.signed, scores, precisions[i], spreads_of(state)[k]
            scores = amplitudes.peak(*sums) + (amplitudes.shortfall(*sums) if exact else 0)
        scores += steady[i]
        own = scores.max(1)
        if keys is not None:
            own += jnp.log(jnp.exp(scores - own[:, None]).sum(1))
        own = own if favour is None else own * favour(k)
        if not places.repeats:
            own = jnp.where((blocks.found.owners == k + 1).any(1), NEVER, own)
        total = jnp.maximum(so_far.total, own)
        taken = own > so_far.total
        if keys is not None:
            total = jnp.logaddexp(so_far.total, own)
            taken = uniform(fold_in(keys, k)) < jnp.exp(own - total)
        owner = jnp.where(taken, k + 1, so_far.owner).astype(jnp.int32)
        return Offer(owner, jnp.where(taken[:, None], scores, so_far.scores), total)

    scores = jnp.zeros((count, steady.shape[-1]), jnp.float32)
    none = Offer(jnp.zeros(count, jnp.int32), scores, jnp.full(count, NEVER, jnp.float32))
    return lax.fori_loop(0, known.plan.length, visit, none)


def _allowed(known: Dictionary, blocks: Blocks) -> Array:
    """(blocks, poses, centres)"""
    places = places_of(known.problem)
    steps = np.indices(Cut.of(places).centres, np.int32).reshape(2, -1).T
    return places.allows(
        jnp.arange(len(places.reads))[:, None], blocks.first[:, None, None] + steps
    )


def _holds(found: Occurrences, one: Occurrences) -> Array:
    """Whether the same feature is in the same place already, which the model does not allow."""
    return ((found.owners == one.owners[:, None]) & (found.r == one.r[:, None])).any(1)


def _covered(known: Dictionary, blocks: Blocks, one: Occurrences) -> Array:
    places = places_of(known.problem)
    cut = Cut.of(places)
    return places.covered(places.split(one.r)[1] - blocks.first + np.array(cut.lead), cut.shape)


def _added(known: Dictionary, blocks: Blocks, one: Occurrences, sign: int) -> Array:
    cells = blocks.activation.at[jnp.arange(len(one.r))[:, None], _covered(known, blocks, one)]
    return cells.add(sign * one.drawn(places_of(known.problem), known.posed), mode="drop")


def _pull(known: Dictionary, blocks: Blocks, gains: Pairs, one: Occurrences) -> tuple[Array, ...]:
    """The pull on an occurrence's amplitude, its precision, and the spread of its prior."""
    at = _covered(known, blocks, one)
    each = jnp.arange(len(one.r))
    values = one._replace(amplitudes=None).drawn(places_of(known.problem), known.posed)
    values *= at < gains[0].shape[1]
    pull, half = (inner(under(g, each, at), values**n) for n, g in enumerate(gains, 1))
    return pull, -2 * half, known.spread(one.owners)
