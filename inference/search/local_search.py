"""Local search: make a proposal, let the features adjust, and keep the result if it scores better.

The score is the log posterior of Z and the transformations, with the sticks and the features
integrated out approximately. Scans are greedy, so two scores differ by the proposal and not by
chance. A chain is finished when every proposal has run out of patience.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data import rows
from ibpzoo.inference.interfaces.moves import Scan, Sweep
from ibpzoo.inference.interfaces.parts import Params
from ibpzoo.inference.interfaces.state import Plan, Problem, State, empty_state, resized, settled
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.kernels.heavy_tails import best_noise, marginal_fit, reweighted
from ibpzoo.inference.kernels.sweep import sweep_once
from ibpzoo.inference.numerics.chains import choose, each_chain, max_over_chains, when
from ibpzoo.inference.numerics.randomness import Key, fold_in, key_for, split, uniform
from ibpzoo.inference.runtime.devices import sum_over_devices
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.inference.search.matching_pursuit import better_rows
from ibpzoo.inference.search.proposal import Directions, Proposal, Target, log_rate, usage_prior

SEARCH_STREAM = 1

REFRESH_STEPS, REFRESH_SWEEPS, OPEN_STEPS = 10, 5, 100
"""Every so many steps, so many exact sweeps let any latent values follow the features. Within the
last number of steps, that also reopens every proposal."""

NEWS = 100
"""With lists, a gain of fewer nats reopens the proposals only if a feature has come or gone."""


class Strategy(NamedTuple):
    """How a model is searched: its scan, and its proposals in the order of their turns."""

    scan: Scan
    cycle: tuple[Proposal, ...]
    neighbours: int
    """After a proposal of one or two features, only this many others are scanned."""
    sweep: Sweep | None = None
    """The exact sweep, if the model has latent values or amplitudes, which only that can find."""

    @property
    def proposals(self) -> tuple[Proposal, ...]:
        """Each proposal once."""
        return tuple(dict.fromkeys(self.cycle))


class Search(NamedTuple):
    """One chain's best state so far."""

    state: State
    costs: Array
    """Each feature's Occam factor, as of its last scan."""
    failures: Array
    """(proposals, features). A proposal with no feature of its own counts in all of them."""


@compiled("strategy", "size", "chains")
def begin(strategy: Strategy, problem: Problem, size: int, chains: int) -> Search:
    """Every chain's search, from nothing."""
    failures = jnp.zeros((max(len(strategy.proposals), 1), size), jnp.int32)
    search = Search(empty_state(problem, size), jnp.zeros(size, jnp.float32), failures)
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (chains, *a.shape)), search)


@compiled("size")
def widen(problem: Problem, searches: Search, size: int) -> Search:
    """Every chain's search, with more features."""
    room = (0, size - searches.state.size)
    costs = jnp.pad(searches.costs, [(0, 0), room])
    failures = jnp.zeros((*searches.failures.shape[:2], size), jnp.int32)
    return Search(resized(problem, searches.state, size), costs, failures)


@compiled("strategy", by_chain=("seeds", "searches"))
def local_search(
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
    cycle = jnp.array([strategy.proposals.index(proposal) for proposal in strategy.cycle])

    def one_chain(seed: Array, search: Search) -> tuple[Search, Array]:
        def step(i: Array, search: Search) -> Search:
            kind = cycle[i % len(cycle)]
            key = key_for(seed, SEARCH_STREAM, i)
            if strategy.sweep:
                due = i % REFRESH_STEPS == 0
                search = when(due, lambda: _refreshed(key, strategy, problem, search, i), search)
            search = search._replace(state=reweighted(problem, search.state))
            own = problem.completed(search.state)
            wanted = max_over_chains(_untried(strategy, search)[kind].any())
            return when(
                wanted,
                lambda: _attempt(key, strategy, own, directions, strict, kind, search),
                search,
            )

        search = lax.fori_loop(first, first + count, step, search)
        early = bool(strategy.sweep) & (first + count <= OPEN_STEPS)
        return search, ~(_untried(strategy, search).any() | early)

    return each_chain(one_chain, seeds, searches)


def score(problem: Problem, strict: Array, state: State, costs: Array) -> Array:
    """What the search maximises.

    Each state gets the noise that suits it. Otherwise a feature that only halves one column's
    noise would look indispensable.
    """
    counts, r_prior = state.counts, problem.placement.r_prior
    columns = usage_prior(counts, problem.data.n) - costs
    if problem.lists:
        columns = problem.lists.usage(problem, state) - costs
    elif problem.placement.n_transforms > 1:
        columns += r_prior.log_type(state.types)
        columns += sum_over_devices(r_prior.log_poses(state.types, state.z, state.r))
        columns += log_condition(r_prior, state.types, state.z, state.r)
    params = _estimate(problem, strict, state)
    if problem.tails:
        fit = marginal_fit(problem, state, params)
    else:
        fit = problem.likelihood.log_likelihood(params, state.statistics)
    return fit + jnp.where(counts > 0, columns, 0).sum()


def _refreshed(
    key: Key, strategy: Strategy, problem: Problem, search: Search, step: Array
) -> Search:
    """The search with new latent values, and with the features at their mode given those."""
    sweep, size = cast(Sweep, strategy.sweep), search.state.size
    state = lax.fori_loop(
        0,
        REFRESH_SWEEPS,
        lambda i, state: sweep_once(fold_in(key, i + 2), sweep, problem, state)[0],
        settled(problem, search.state, size),
    )
    state = state._replace(features=state.features * (state.counts > 0)[:, None])
    plan = Plan(jnp.arange(size), jnp.int32(size), greedy=True)
    state, costs = strategy.scan(key, problem.completed(state), state, plan)
    return Search(state, costs, search.failures * (step >= OPEN_STEPS))


def _estimate(problem: Problem, strict: Array, state: State) -> Params:
    params = problem.likelihood.estimate(state.statistics, state.features, state.counts > 0)
    if problem.tails:
        params["noise"] = best_noise(problem, state, params)
    return choose(strict, problem.likelihood.permitted(params), params)


def _trait(strategy: Strategy, name: str) -> Array:
    return jnp.array([getattr(proposal, name) for proposal in strategy.proposals])


def _untried(strategy: Strategy, search: Search) -> Array:
    """(proposals, features): where each proposal is still worth a try."""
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
    choice_key, proposal_key = split(key)
    u, untried = uniform(choice_key, (2, old.size)), _untried(strategy, search)[kind]
    column = jnp.where(untried, search.failures[kind] + u[0], jnp.inf).argmin()
    target = Target(column, old.counts.argmin(), search.failures[kind, column], directions)
    proposals = [
        functools.partial(proposal.propose, proposal_key, problem, old, target)
        for proposal in strategy.proposals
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
    new, costs = _rescan(key, strategy, problem, strict, kind, plan, search, new)

    before = score(problem, strict, old, search.costs)
    # The margin covers float32's rounding, which would otherwise pass for progress.
    gain = score(problem, strict, new, costs) - before - 1e-6 * jnp.abs(before)
    better = (gain > 0.5) & untried.any()
    scanned = jnp.zeros(old.size, bool).at[order].set(columns < length)
    changed = jnp.where(local, edited | scanned, rows.count(new.z != old.z) > 0.02 * old.counts)
    reopened = jnp.where(_trait(strategy, "on_column")[:, None], changed, True)
    failed = untried.any() & (jnp.arange(len(strategy.proposals)) == kind)[:, None]
    failures = search.failures + (failed & (edited & (columns == column) | ~on_column))
    keep = better | (untried.any() & _trait(strategy, "always_kept")[kind])
    if problem.lists:  # its scans go on gaining a little, whatever was proposed
        better &= ((new.counts > 0) != (old.counts > 0)).any() | (gain > NEWS)
    state, costs = choose(keep, (new, costs), (old, search.costs))
    return Search(state, costs, jnp.where(better, search.failures * ~reopened, failures))


def _rescan(
    key: Key,
    strategy: Strategy,
    problem: Problem,
    strict: Array,
    kind: Array,
    plan: Plan,
    search: Search,
    edited: State,
) -> tuple[State, Array]:
    """Run a proposal's passes."""
    proposals = strategy.proposals
    lengths = [len(proposal.passes) for proposal in proposals]
    table = np.zeros((len(proposals), max(lengths), 2), bool)
    for row, proposal in zip(table, proposals, strict=True):
        row[: len(proposal.passes)] = proposal.passes
    passes, length = jnp.asarray(table)[kind], jnp.array(lengths)[kind]
    whole = ~(_trait(strategy, "on_column") | _trait(strategy, "adds"))[kind] | bool(problem.lists)

    def one_pass(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, costs = carry
        assign, refit = passes[i]
        last = i == length - 1
        if any(proposal.by_row for proposal in proposals):
            by_row = _trait(strategy, "by_row")[kind] & last
            state = when(by_row, lambda: better_rows(problem, search.state, state), state)
        # Costs depend on the hyperparameters, so these change only when every cost is redone.
        params = _estimate(problem, strict, state)
        fresh = whole & refit & ((i > 0) | last) & ~_trait(strategy, "by_row")[kind]
        state = state._replace(params=choose(fresh, params, state.params))
        state, new = strategy.scan(key, problem, state, plan._replace(assign=assign, refit=refit))
        sticks = jnp.where(refit, log_rate(state.counts, problem.data.n), state.log_sticks)
        return state._replace(log_sticks=sticks), jnp.where(jnp.isnan(new), costs, new)

    def unless_dropped(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        """The scan of a model with lists drops a new feature that does not pay."""
        added = (carry[0].counts > 0).sum() > (search.state.counts > 0).sum()
        wanted = (i == 0) | added | ~_trait(strategy, "adds")[kind]
        return when(max_over_chains(wanted), lambda: one_pass(i, carry), carry)

    each = unless_dropped if problem.lists else one_pass
    return lax.fori_loop(0, length, each, (edited, search.costs))


def _kinship(problem: Problem, state: State, feature: Array, z: Array) -> Array:
    """(features,): how much each resembles these values, or shares these rows."""
    inner = problem.placement.overlap(state.features, feature[None])[0][:, 0]
    shape = inner**2 / ((state.features**2).sum(1) * (feature**2).sum() + 1e-20)
    rates, rate = state.counts / problem.data.n, sum_over_devices(z.sum()) / problem.data.n
    covariance = rows.count(state.z & z) / problem.data.n - rates * rate
    return shape + 2 * jnp.abs(covariance) * lax.rsqrt(
        rates * (1 - rates) * rate * (1 - rate) + 1e-12
    )
