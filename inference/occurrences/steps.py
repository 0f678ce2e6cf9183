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
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.randomness import fold_in, pick_among_many, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences import amplitudes
from ibpzoo.inference.occurrences.blocks import Blocks, Cut
from ibpzoo.inference.occurrences.cells import inner, is_quadratic, under
from ibpzoo.inference.occurrences.correlation import correlated, filter_of, transformed
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import log_odds_of
from ibpzoo.inference.occurrences.spacing import crowded_centres
from ibpzoo.inference.occurrences.spreads import Spreads, spreads_of

if TYPE_CHECKING:
    from jaxtyping import Float

NEVER = -1e30
"""The log odds of what cannot be. Unlike -inf, it can be subtracted from itself."""


class Dictionary(NamedTuple):
    """The features that a pass over the blocks may place, prepared for scoring.

    Attributes:
        plan: which features may be placed.
        posed: every feature in every pose.
        filters: each planned feature as ``correlated`` takes it, one array for each of the
            likelihood's basis functions.
        odds: the prior log odds of an occurrence at any one centre.
        steady: (planned features, blocks, transforms), the part of a score that no step changes. It
            is None until ``within`` sets it.
        precisions: the likelihood's precision for the amplitude of each such occurrence, in the
            same shape. It is None if the model has no amplitudes.
    """

    problem: Problem
    state: State
    plan: Plan
    posed: Float[Array, "features poses box"]
    filters: Pairs
    odds: Float[Array, "features poses"]
    steady: Any = None
    precisions: Any = None

    @classmethod
    def of(cls, problem: Problem, state: State, plan: Plan) -> Dictionary:
        """Prepare the features in ``plan`` for scoring: their poses, filters and prior log odds."""
        places = places_of(problem)
        posed = places.posed(state.features)

        def filters(k: Array | int) -> Pairs:
            return tuple(filter_of(places, a) for a in problem.likelihood.basis(posed[k]))

        def add(i: Array, all_filters: Pairs) -> Pairs:
            k = plan.order[i]
            return tuple(
                a.at[k].set(new_filter)
                for a, new_filter in zip(all_filters, filters(k), strict=True)
            )

        blank = tuple(
            jnp.zeros((state.size, *a.shape), a.dtype) for a in jax.eval_shape(filters, 0)
        )
        all_filters = lax.fori_loop(0, max_over_chains(plan.length), add, blank)
        odds = log_odds_of(problem, state)
        return cls(problem, state, plan, posed, all_filters, odds.clip(NEVER))

    def within(self, blocks: Blocks) -> Dictionary:
        """This dictionary with ``steady`` and ``precisions`` worked out for steps in these blocks.

        They are the parts of each score that do not depend on the blocks' other occurrences.
        """
        places = places_of(self.problem)
        state = self.state
        count = len(blocks.live)
        allowed = _allowed(self, blocks)
        gains = blocks.cells.gains(self.problem, state.params, blocks.activation)
        last_gain = (transformed(places, gains[-1]),)

        def add(i: Array, tables: tuple[Array, Any]) -> tuple[Array, Any]:
            (steady, precisions) = tables
            k = self.plan.order[i]
            fixed_score = jnp.where(allowed, self.odds[k, :, None], NEVER).reshape(count, -1)
            if is_quadratic(self.problem):  # its second gain does not depend on the activation
                term = correlated(places, last_gain, (self.filters[-1][k],))
                if state.get(Spreads):
                    precisions = precisions.at[i].set((-2 * term).clip(0))
                    term = amplitudes.log_narrowing((-2 * term).clip(0), spreads_of(state)[k])
                fixed_score += term
            return steady.at[i].set(fixed_score), precisions

        blank = jnp.zeros((state.size, count, allowed[0].size), jnp.float32)
        tables = lax.fori_loop(
            0,
            max_over_chains(self.plan.length),
            add,
            (blank, blank if state.get(Spreads) else None),
        )
        return self._replace(steady=tables[0], precisions=tables[1])

    def spread(self, owners: Array) -> Array:
        """The prior standard deviation of the amplitudes of features ``owners``, counted from 1."""
        return spreads_of(self.state)[owners - 1]


class Offer(NamedTuple):
    """For each block, the feature chosen as the candidate for one more occurrence."""

    owner: Array
    """The chosen feature, counted from 1, or 0 if none can be placed."""
    scores: Float[Array, "blocks transforms"]
    """The chosen feature's log odds in each pose at each centre."""
    total: Array
    """The log of the odds summed over all features and places, or in a search the best score."""


def step(
    known: Dictionary, blocks: Blocks, slot: Array, keys: Key | None, favour: Any = None
) -> Blocks:
    """Redraw the occurrence in one slot of each live block, and return the updated blocks.

    The slot gets any planned feature at any place in the block, or is left empty.

    Args:
        known: the features that may be placed, prepared for these blocks by ``Dictionary.within``.
        blocks: the blocks, with their occurrences and activation.
        slot: (blocks,), the slot to redraw in each.
        keys: a key for each block, or None to take the mode in place of a draw.
        favour: None, or a function from a feature's index to a factor on its score in each block.
            With that bias a search tries other choices.
    """
    places = places_of(known.problem)
    block_indices = jnp.arange(len(slot))
    old = blocks.found.map(lambda a: a[block_indices, slot])
    rest = without(known, blocks, slot)
    gains = rest.cells.gains(known.problem, known.state.params, rest.activation)
    owner, scores, total = offer(known, rest, gains, keys and fold_in(keys, 0), favour)

    u = keys and uniform(keys, (5, 1))
    transform = best_transform(scores)
    born = total > 0
    if u is not None:
        transform = pick_among_many(u[0], jnp.exp(scores - scores.max(1, keepdims=True)))[0]
        # The slot was one of m + 1: any of the block's m occurrences, or none.
        others = (rest.found.owners > 0).sum(1)
        born = u[1] < jax.nn.sigmoid(total + jnp.log((others + 1) / (others + 2)))
    pose, down, across = jnp.unravel_index(transform, (len(places.reads), *Cut.of(places).centres))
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
    occurrences = blocks.found.map(lambda a, b: a.at[block_indices, slot].set(b), new)
    return rest._replace(found=occurrences, activation=_added(known, rest, new, 1))


def without(known: Dictionary, blocks: Blocks, slot: Array, where: Any = True) -> Blocks:
    """The blocks with one occurrence taken out of each, and subtracted from its activation.

    Args:
        known: the features in every pose.
        blocks: the blocks, with their occurrences and activation.
        slot: (blocks,), the slot to empty in each.
        where: a mask of the blocks to change. By default all are changed.
    """
    block_indices = jnp.arange(len(slot))
    old = blocks.found.map(lambda a: a[block_indices, slot]).only(where)
    owners = blocks.found.owners.at[block_indices, slot].add(-old.owners)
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
    """Choose a feature to add to each block, and score it in every pose at every centre.

    Args:
        known: the features that may be placed, prepared for these blocks by ``Dictionary.within``.
        blocks: the blocks to add to.
        gains: the likelihood's gains at the blocks' activation, (blocks, cells) each.
        keys: a key for each block, to draw the feature by its odds summed over places. With None,
            the feature with the best single score is taken.
        favour: None, or a function from a feature's index to a factor on its score in each block.
        exact: whether amplitudes are integrated out exactly, and not by the cheaper approximation.
    """
    places = places_of(known.problem)
    state = known.state
    count = len(blocks.live)
    steady = known.steady
    precisions = known.precisions
    spectra = tuple(
        transformed(places, gain) for gain in gains[: 1 if is_quadratic(known.problem) else None]
    )

    crowded = None
    if blocks.crowded is not None:
        centres = blocks.first[:, None] + Cut.of(places).steps
        crowded = blocks.crowded | crowded_centres(places, blocks.found.map(jnp.transpose), centres)
        crowded = jnp.tile(crowded, len(places.reads))

    def visit(i: Array, so_far: Offer) -> Offer:
        k = known.plan.order[i]
        scores = correlated(
            places, spectra, tuple(filters[k] for filters in known.filters[: len(spectra)])
        )
        if state.get(Spreads):
            sums = places.signed, scores, precisions[i], spreads_of(state)[k]
            scores = amplitudes.peak(*sums) + (amplitudes.shortfall(*sums) if exact else 0)
        scores += steady[i]
        scores = scores if crowded is None else jnp.where(crowded, NEVER, scores)
        feature_odds = scores.max(1)
        if keys is not None:
            feature_odds += jnp.log(jnp.exp(scores - feature_odds[:, None]).sum(1))
        feature_odds = feature_odds if favour is None else feature_odds * favour(k)
        if not places.repeats:
            feature_odds = jnp.where((blocks.found.owners == k + 1).any(1), NEVER, feature_odds)
        total = jnp.maximum(so_far.total, feature_odds)
        taken = feature_odds > so_far.total
        if keys is not None:
            total = jnp.logaddexp(so_far.total, feature_odds)
            taken = uniform(fold_in(keys, k)) < jnp.exp(feature_odds - total)
        is_planned = i < known.plan.length
        total, taken = jnp.where(is_planned, total, so_far.total), taken & is_planned
        owner = jnp.where(taken, k + 1, so_far.owner).astype(jnp.int32)
        return Offer(owner, jnp.where(taken[:, None], scores, so_far.scores), total)

    scores = jnp.zeros((count, steady.shape[-1]), jnp.float32)
    none = Offer(jnp.zeros(count, jnp.int32), scores, jnp.full(count, NEVER, jnp.float32))
    return lax.fori_loop(0, max_over_chains(known.plan.length), visit, none)


def _allowed(dictionary: Dictionary, blocks: Blocks) -> Array:
    """(blocks, poses, centres): whether each pose may have each centre of each block."""
    places = places_of(dictionary.problem)
    steps = Cut.of(places).steps
    return places.allows(
        jnp.arange(len(places.reads))[:, None], blocks.first[:, None, None] + steps
    )


def _holds(occurrences: Occurrences, candidate: Occurrences) -> Array:
    """Whether each block already has the candidate's feature in the same place.

    The model does not allow that twice. ``occurrences`` is (blocks, slots), and ``candidate`` has
    one occurrence for each block.
    """
    return (
        (occurrences.owners == candidate.owners[:, None]) & (occurrences.r == candidate.r[:, None])
    ).any(1)


def _covered(dictionary: Dictionary, blocks: Blocks, occurrence: Occurrences) -> Array:
    """(blocks, box): the indices of each block's cells that lie under one occurrence in it."""
    places = places_of(dictionary.problem)
    cut = Cut.of(places)
    return places.covered(
        places.split(occurrence.r)[1] - blocks.first + np.array(cut.lead), cut.shape
    )


def _added(dictionary: Dictionary, blocks: Blocks, occurrence: Occurrences, sign: int) -> Array:
    """The blocks' activation with one occurrence added to each, or removed if ``sign`` is -1."""
    cells = blocks.activation.at[
        jnp.arange(len(occurrence.r))[:, None], _covered(dictionary, blocks, occurrence)
    ]
    return cells.add(
        sign * occurrence.drawn(places_of(dictionary.problem), dictionary.posed), mode="drop"
    )


def _pull(
    dictionary: Dictionary, blocks: Blocks, gains: Pairs, occurrence: Occurrences
) -> tuple[Array, ...]:
    """The terms of the conditional of an amplitude, for one occurrence in each block.

    ``gains`` are the likelihood's, (blocks, cells) each, with that occurrence taken out. An
    amplitude w then adds pull·w - precision·w²/2 to the log-likelihood.

    Returns:
        The pull, the precision, and the standard deviation of the amplitude's prior, (blocks,)
        each.
    """
    cells = _covered(dictionary, blocks, occurrence)
    block_indices = jnp.arange(len(occurrence.r))
    values = occurrence._replace(amplitudes=None).drawn(
        places_of(dictionary.problem), dictionary.posed
    )
    values *= cells < gains[0].shape[1]
    pull, quadratic = (
        inner(under(gain, block_indices, cells), values**n) for n, gain in enumerate(gains, 1)
    )
    return pull, -2 * quadratic, dictionary.spread(occurrence.owners)
