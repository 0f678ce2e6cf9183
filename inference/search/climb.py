"""Local search: make an edit, let the columns settle, and keep the result if it scores better.

The score is the log posterior of Z and the transformations, with the sticks and the features
integrated out approximately. Scans are greedy, so two scores differ by the edit and not by
chance. A chain is finished when every edit has run out of patience.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import rows
from ..chains import choose, each_chain, longest, when
from ..devices import total
from ..parts import Params
from ..programs import compiled
from ..randomness import Key, key_for, split, uniform
from ..state import Plan, Problem, State, empty_state, resized
from ..sweep import Scan
from .edit import Directions, Edit, Target, column_prior, log_rate
from .recode import better_rows

SEARCH_STREAM = 1


class Strategy(NamedTuple):
    """How a model is searched: its scan, and its edits in the order in which they take turns."""

    scan: Scan
    cycle: tuple[Edit, ...]
    neighbours: int
    """After an edit of one or two columns, only this many others are scanned."""

    @property
    def edits(self) -> tuple[Edit, ...]:
        """Each edit once."""
        return tuple(dict.fromkeys(self.cycle))


class Search(NamedTuple):
    """One chain's best state so far."""

    state: State
    costs: Array
    """Each column's Occam factor, as of its last scan."""
    failures: Array
    """(edits, columns). An edit with no column of its own counts in all of them."""


@compiled("strategy", "size", "chains")
def begin(strategy: Strategy, problem: Problem, size: int, chains: int) -> Search:
    """Every chain's search, from nothing."""
    failures = jnp.zeros((len(strategy.edits), size), jnp.int32)
    search = Search(empty_state(problem, size), jnp.zeros(size, jnp.float32), failures)
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (chains, *a.shape)), search)


@compiled("size")
def widen(problem: Problem, searches: Search, size: int) -> Search:
    """Every chain's search, with more columns."""
    room = (0, size - searches.state.size)
    costs = jnp.pad(searches.costs, [(0, 0), room])
    failures = jnp.zeros((*searches.failures.shape[:2], size), jnp.int32)
    return Search(resized(problem, searches.state, size), costs, failures)


@compiled("strategy")
def climb(
    strategy: Strategy,
    problem: Problem,
    directions: Directions | None,
    seeds: Array,
    searches: Search,
    strict: Array,
    first: Array,
    count: Array,
) -> tuple[Search, Array]:
    """Take steps ``first`` to ``first + count`` in every chain, and say which are finished.

    Unless ``strict`` is set, every hyperparameter follows the data, even one that the model
    fixes. That anneals: while little is explained, the noise is high.
    """
    cycle = jnp.array([strategy.edits.index(edit) for edit in strategy.cycle])

    def one_chain(seed: Array, search: Search) -> tuple[Search, Array]:
        def step(i: Array, search: Search) -> Search:
            kind = cycle[i % len(cycle)]
            key = key_for(seed, SEARCH_STREAM, i)
            wanted = longest(_untried(strategy, search)[kind].any())
            return when(
                wanted,
                lambda: _attempt(key, strategy, problem, directions, strict, kind, search),
                search,
            )

        search = lax.fori_loop(first, first + count, step, search)
        return search, ~_untried(strategy, search).any()

    return each_chain(one_chain, seeds, searches)


def score(problem: Problem, strict: Array, state: State, costs: Array) -> Array:
    """What the search maximises.

    Each state gets the noise that suits it. Otherwise a feature that only halves one column's
    noise would look indispensable.
    """
    counts, chances = state.counts, problem.placement.chances
    columns = column_prior(counts, problem.data.n) - costs
    if problem.placement.n_transforms > 1:
        columns += chances.log_type(state.types)
        columns += total(chances.log_column(state.types, state.z, state.r))
    fit = problem.likelihood.log_likelihood(_estimate(problem, strict, state), state.statistics)
    return fit + jnp.where(counts > 0, columns, 0).sum()


def _estimate(problem: Problem, strict: Array, state: State) -> Params:
    params = problem.likelihood.estimate(state.statistics, state.features, state.counts > 0)
    return choose(strict, problem.likelihood.permitted(params), params)


def _trait(strategy: Strategy, name: str) -> Array:
    return jnp.array([getattr(edit, name) for edit in strategy.edits])


def _untried(strategy: Strategy, search: Search) -> Array:
    """(edits, columns): where each edit is still worth a try."""
    used = search.state.counts > 0
    possible = (used | ~_trait(strategy, "on_column")[:, None]) & ~(
        used.all() & _trait(strategy, "adds")[:, None]
    )
    return possible & (search.failures < _trait(strategy, "patience")[:, None])


def _attempt(
    key: Key,
    strategy: Strategy,
    problem: Problem,
    directions: Directions | None,
    strict: Array,
    kind: Array,
    search: Search,
) -> Search:
    old, columns = search.state, jnp.arange(search.state.size)
    on_column, adds = (_trait(strategy, name)[kind] for name in ("on_column", "adds"))
    local = on_column | adds
    choice_key, edit_key = split(key)
    u, untried = uniform(choice_key, (2, old.size)), _untried(strategy, search)[kind]
    column = jnp.where(untried, search.failures[kind] + u[0], jnp.inf).argmin()
    target = Target(column, old.counts.argmin(), search.failures[kind, column], directions)
    proposals = [
        functools.partial(edit.propose, edit_key, problem, old, target) for edit in strategy.edits
    ]
    new = lax.switch(kind, proposals)

    edited = (on_column & (columns == target.column)) | (adds & (columns == target.vacant))
    feature = jnp.where(on_column, old.features[column], new.features[target.vacant])
    kinship = _kinship(problem, old, feature, old.z[column] & on_column)
    offered = edited & (adds | new.features.any(1))
    present = jnp.where(local, (new.counts > 0) | offered, (old.counts + new.counts) > 0)
    priority = jnp.where(local, jnp.where(edited, 10, kinship), u[1])
    order = jnp.argsort(jnp.where(present, -priority, jnp.inf))
    length = jnp.minimum(present.sum(), jnp.where(local, strategy.neighbours + adds, old.size))
    plan = Plan(order, length * untried.any(), greedy=True)
    new, costs = _settle(key, strategy, problem, strict, kind, plan, search, new)

    before = score(problem, strict, old, search.costs)
    # The margin covers float32's rounding, which would otherwise pass for progress.
    better = score(problem, strict, new, costs) > before + 0.5 + 1e-6 * jnp.abs(before)
    better &= untried.any()
    scanned = jnp.zeros(old.size, bool).at[order].set(columns < length)
    changed = jnp.where(local, edited | scanned, rows.count(new.z != old.z) > 0.02 * old.counts)
    reopened = jnp.where(_trait(strategy, "on_column")[:, None], changed, True)
    failed = untried.any() & (jnp.arange(len(strategy.edits)) == kind)[:, None]
    failures = search.failures + (failed & (edited & (columns == column) | ~on_column))
    keep = better | (untried.any() & _trait(strategy, "always_kept")[kind])
    state, costs = choose(keep, (new, costs), (old, search.costs))
    return Search(state, costs, jnp.where(better, search.failures * ~reopened, failures))


def _settle(
    key: Key,
    strategy: Strategy,
    problem: Problem,
    strict: Array,
    kind: Array,
    plan: Plan,
    search: Search,
    edited: State,
) -> tuple[State, Array]:
    """Run an edit's passes."""
    edits = strategy.edits
    lengths = [len(edit.passes) for edit in edits]
    table = np.zeros((len(edits), max(lengths), 2), bool)
    for row, edit in zip(table, edits, strict=True):
        row[: len(edit.passes)] = edit.passes
    passes, length = jnp.asarray(table)[kind], jnp.array(lengths)[kind]
    whole = ~(_trait(strategy, "on_column") | _trait(strategy, "adds"))[kind]

    def one_pass(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, costs = carry
        assign, refit = passes[i]
        last = i == length - 1
        if any(edit.by_row for edit in edits):
            by_row = _trait(strategy, "by_row")[kind] & last
            state = when(by_row, lambda: better_rows(problem, search.state, state), state)
        # Costs depend on the hyperparameters, so these change only when every cost is redone.
        params = _estimate(problem, strict, state)
        fresh = whole & refit & ((i > 0) | last) & ~_trait(strategy, "by_row")[kind]
        state = state._replace(params=choose(fresh, params, state.params))
        state, new = strategy.scan(key, problem, state, plan._replace(assign=assign, refit=refit))
        sticks = jnp.where(refit, log_rate(state.counts, problem.data.n), state.log_sticks)
        return state._replace(log_sticks=sticks), jnp.where(jnp.isnan(new), costs, new)

    return lax.fori_loop(0, length, one_pass, (edited, search.costs))


def _kinship(problem: Problem, state: State, feature: Array, z: Array) -> Array:
    """How much each column resembles a feature, or shares its rows."""
    inner = problem.placement.overlap(state.features, feature[None])[0][:, 0]
    shape = inner**2 / ((state.features**2).sum(1) * (feature**2).sum() + 1e-20)
    rates, rate = state.counts / problem.data.n, total(z.sum()) / problem.data.n
    covariance = rows.count(state.z & z) / problem.data.n - rates * rate
    return shape + 2 * jnp.abs(covariance) * lax.rsqrt(
        rates * (1 - rates) * rate * (1 - rate) + 1e-12
    )
