"""Local search: make a proposal, let the features adjust, and keep the result if it scores better.

The score is the log posterior of Z and the transformations, with the sticks and the features
integrated out approximately. Scans are greedy, so two scores differ by the proposal and not by
chance. A chain is finished when every proposal has run out of patience.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.core.sweep import sweep_once
from ibpzoo.inference.data import rows
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.moves import Plan, Scan, Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import SEARCH_STREAM, Directions, Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.heavy_tails import best_noise, marginal_fit
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, key_for, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices
from ibpzoo.inference.search.ica import ICA_START, principal_directions
from ibpzoo.inference.search.matching_pursuit import better_rows
from ibpzoo.inference.search.proposal import Proposal, Target, log_rate

if TYPE_CHECKING:
    from jaxtyping import Float, Int


REFRESH_STEPS = 10
"""Once in this many steps, exact sweeps let any latent values follow the features."""

REFRESH_SWEEPS = 5
"""How many exact sweeps each refresh of the latent values makes."""

OPEN_STEPS = 100
"""Within this many first steps, a refresh of the latent values also reopens every proposal."""

LEAST_NEWS = 100
"""Where scans are global, a gain of fewer nats reopens the proposals only if a feature has come or
gone."""

LONG_SEARCH = 6e8
"""Unoptimised, steps over this many cells and features take about as long as optimising does."""


class LocalProgress(NamedTuple):
    """What a chain's local search remembers.

    Attributes:
        costs: each feature's Occam factor, as of its last scan.
        failures: how often each proposal has failed on each feature since a gain near it. A
            proposal that has no feature of its own counts in all of them.
    """

    costs: Float[Array, " features"]
    failures: Int[Array, "proposals features"]


class _Best(NamedTuple):
    """One chain's best state so far, with the fields of its ``LocalProgress``."""

    state: State
    costs: Array
    failures: Array


@dataclasses.dataclass(frozen=True)
class LocalSearch(Search[LocalProgress]):
    """A ``Search`` that tries proposals in turn.

    Attributes:
        scan: lets the features adjust to a proposal. It is given greedy plans.
        cycle: the proposals, in the order of their turns.
        neighbours: after a proposal of one or two features, only this many others are scanned.
        sweep: the exact sweep, if the model has latent values, which only that can find.
        scans_are_global: whether each scan visits every feature, goes on gaining a little whatever
            was proposed, and drops a new feature that does not pay. Those of occurrences do.
        cell_cost: what a scan costs for each cell and feature, with the Gram scan's cost as 1.
    """

    scan: Scan
    cycle: tuple[Proposal, ...]
    neighbours: int
    sweep: Sweep | None = None
    scans_are_global: bool = False
    cell_cost: int = 5

    @property
    def proposals(self) -> tuple[Proposal, ...]:
        """The distinct proposals of the cycle, in the order of their first turns."""
        return tuple(dict.fromkeys(self.cycle))

    def fresh(self, size: int) -> LocalProgress:
        failures = jnp.zeros((len(self.proposals), size), jnp.int32)
        return LocalProgress(jnp.zeros(size, jnp.float32), failures)

    def reopened(self, progress: LocalProgress, size: int) -> LocalProgress:
        costs = jnp.pad(progress.costs, (0, size - len(progress.costs)))
        return self.fresh(size)._replace(costs=costs)

    def resumed(self, progress: LocalProgress) -> LocalProgress:
        """Every chain's progress from a checkpoint, resized to this search's number of proposals.

        An older release may have counted the failures of another number of proposals.
        """
        failures = np.asarray(progress.failures).swapaxes(1, 2)
        fitted: Any = widened(failures, len(self.proposals) - failures.shape[2]).swapaxes(1, 2)
        return progress._replace(failures=fitted)

    def directions(self, problem: Problem, most: int) -> Directions | None:
        return principal_directions(problem, most) if ICA_START in self.cycle else None

    def is_long(self, problem: Problem, size: int, steps: int) -> bool:
        if self.sweep or self.scans_are_global:
            return True
        cells = problem.data.padded * problem.data.pixels * size
        return cells * self.cell_cost * max(steps, 300) >= LONG_SEARCH

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: LocalProgress, steps: Steps
    ) -> tuple[State, LocalProgress, Array]:
        cycle = jnp.array([self.proposals.index(proposal) for proposal in self.cycle])
        strict = jnp.asarray(steps.strict)

        def step(i: Array, best: _Best) -> _Best:
            proposal_index = cycle[i % len(cycle)]
            key = key_for(seed, SEARCH_STREAM, i)
            if self.sweep:
                is_due = i % REFRESH_STEPS == 0
                best = when(is_due, lambda: _refreshed(key, self, problem, best, i), best)
            best = best._replace(state=problem.refitted(best.state))
            completed = problem.completed(best.state)
            return when(
                max_over_chains(_untried(self, best)[proposal_index].any()),
                lambda: _attempt(
                    key, self, completed, steps.directions, strict, proposal_index, best
                ),
                best,
            )

        end = steps.first + steps.count
        best = lax.fori_loop(steps.first, end, step, _Best(state, *progress))
        is_early = bool(self.sweep) & (end <= OPEN_STEPS)
        is_done = ~(_untried(self, best).any() | is_early)
        return best.state, LocalProgress(best.costs, best.failures), is_done


@dataclasses.dataclass(frozen=True)
class RefittingScan:
    """A ``Scan`` for the search that first brings each part's variables to their best."""

    scan: Scan

    def __call__(self, key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
        """Refit the variables of the model's parts, and then run the wrapped scan under ``plan``.

        Returns the new state, and each feature's Occam factor.
        """
        state = problem.refitted(state)
        return self.scan(key, problem.completed(state), state, plan)


def score(problem: Problem, strict: Array, state: State, costs: Array) -> Array:
    """What the search maximises: about the log posterior, with sticks and values integrated out.

    Each state gets the noise that suits it. Otherwise a feature that only halves one column's
    noise would look indispensable.

    Args:
        problem, state: the completed problem, and a state whose statistics are up to date.
        strict: whether hyperparameters that the model fixes are obeyed.
        costs: each feature's Occam factor.
    """
    problem = problem.with_baselines(state)
    worth = problem.rows.worth(problem, state, costs)
    params = _estimate(problem, strict, state)
    if problem.tails:
        fit = marginal_fit(problem, state, params)
    else:
        fit = problem.likelihood.log_likelihood(params, state.statistics)
    return fit + jnp.where(state.counts > 0, worth, 0).sum()


def _refreshed(key: Key, search: LocalSearch, problem: Problem, best: _Best, step: Array) -> _Best:
    """A chain's best state with new latent values, and its features at their mode given those.

    The latent values come from a few exact sweeps. If ``step``, the number of the search's step, is
    below ``OPEN_STEPS``, the counts of failures are cleared too.
    """
    sweep = cast(Sweep, search.sweep)
    size = best.state.size
    state = lax.fori_loop(
        0,
        REFRESH_SWEEPS,
        lambda i, state: sweep_once(fold_in(key, i + 2), sweep, problem, state)[0],
        problem.rows.settled(problem, best.state, size),
    )
    state = state._replace(features=state.features * (state.counts > 0)[:, None])
    plan = Plan(jnp.arange(size), jnp.int32(size), greedy=True)
    state, costs = search.scan(key, problem.completed(state), state, plan)
    return _Best(state, costs, best.failures * (step >= OPEN_STEPS))


def _estimate(problem: Problem, strict: Array, state: State) -> Params:
    """Point estimates of the likelihood's hyperparameters, from the state's statistics.

    If ``strict`` is true, they are moved to the nearest values that the model allows, so that fixed
    ones are obeyed.
    """
    params = problem.likelihood.estimate(state.statistics, state.features, state.counts > 0)
    if problem.tails:
        params["noise"] = best_noise(problem, state, params)
    return choose(strict, problem.likelihood.permitted(params), params)


def _trait(search: LocalSearch, name: str) -> Array:
    """(proposals,): the field called ``name`` of each of the search's distinct proposals."""
    return jnp.array([getattr(proposal, name) for proposal in search.proposals])


def _untried(search: LocalSearch, best: _Best) -> Array:
    """(proposals, features): a mask of where each proposal is still worth a try.

    A proposal is worth a try where it can apply, until it has failed ``patience`` times there.
    """
    used = best.state.counts > 0
    possible = (used | ~_trait(search, "on_column")[:, None]) & ~(
        used.all() & _trait(search, "adds")[:, None]
    )
    return possible & (best.failures < _trait(search, "patience")[:, None])


def _attempt(
    key: Key,
    search: LocalSearch,
    problem: Problem,
    directions: Directions | None,
    strict: Array,
    proposal_index: Array,
    best: _Best,
) -> _Best:
    """Make one proposal, let the features adjust, and keep the result if it scores better.

    Args:
        directions: the data's principal directions, if any proposal needs them.
        strict: whether hyperparameters that the model fixes are obeyed.
        proposal_index: which of ``search.proposals`` to make.
        best: the chain's best state so far.

    Returns:
        The chain's best state after the attempt, with its costs and its counts of failures updated.
    """
    old = best.state
    columns = jnp.arange(best.state.size)
    on_column, adds = (_trait(search, name)[proposal_index] for name in ("on_column", "adds"))
    local = on_column | adds
    choice_key, proposal_key = split(key)
    u = uniform(choice_key, (2, old.size))
    untried = _untried(search, best)[proposal_index]
    column = jnp.where(untried, best.failures[proposal_index] + u[0], jnp.inf).argmin()
    target = Target(column, old.counts.argmin(), best.failures[proposal_index, column], directions)
    proposals = [
        functools.partial(proposal.propose, proposal_key, problem, old, target)
        for proposal in search.proposals
    ]
    new = lax.switch(proposal_index, proposals)

    edited = (on_column & (columns == target.column)) | (adds & (columns == target.vacant))
    feature = jnp.where(on_column, old.features[column], new.features[target.vacant])
    kinship = _kinship(problem, old, feature, old.z[column] & on_column)
    offered = edited & (adds | new.features.any(1))
    present = jnp.where(local, (new.counts > 0) | offered, (old.counts + new.counts) > 0)
    priority = jnp.where(local, jnp.where(edited, 10, kinship), u[1])
    order = jnp.argsort(jnp.where(present, -priority, jnp.inf))
    length = jnp.minimum(present.sum(), jnp.where(local, search.neighbours + adds, old.size))
    plan = Plan(order, length * untried.any(), greedy=True)
    new, costs = _rescan(key, search, problem, strict, proposal_index, plan, best, new)

    before = score(problem, strict, old, best.costs)
    # The margin covers float32's rounding, which would otherwise pass for progress.
    gain = score(problem, strict, new, costs) - before - 1e-6 * jnp.abs(before)
    better = (gain > 0.5) & untried.any()
    scanned = jnp.zeros(old.size, bool).at[order].set(columns < length)
    changed = jnp.where(local, edited | scanned, rows.count(new.z != old.z) > 0.02 * old.counts)
    reopened = jnp.where(_trait(search, "on_column")[:, None], changed, True)
    failed = untried.any() & (jnp.arange(len(search.proposals)) == proposal_index)[:, None]
    failures = best.failures + (failed & (edited & (columns == column) | ~on_column))
    keep = better | (untried.any() & _trait(search, "always_kept")[proposal_index])
    if search.scans_are_global:
        better &= ((new.counts > 0) != (old.counts > 0)).any() | (gain > LEAST_NEWS)
    state, costs = choose(keep, (new, costs), (old, best.costs))
    return _Best(state, costs, jnp.where(better, best.failures * ~reopened, failures))


def _rescan(
    key: Key,
    search: LocalSearch,
    problem: Problem,
    strict: Array,
    proposal_index: Array,
    plan: Plan,
    best: _Best,
    edited: State,
) -> tuple[State, Array]:
    """Run the greedy scans that let the features adjust to a proposal.

    Args:
        strict: whether hyperparameters that the model fixes are obeyed.
        proposal_index: which of ``search.proposals`` was made. Its ``passes`` are the scans.
        plan: the features to visit in each scan.
        best: the chain's best state, before the proposal.
        edited: the state as the proposal left it.

    Returns:
        The state after the scans, and each feature's Occam factor.
    """
    proposals = search.proposals
    lengths = [len(proposal.passes) for proposal in proposals]
    table = np.zeros((len(proposals), max(lengths), 2), bool)
    for row, proposal in zip(table, proposals, strict=True):
        row[: len(proposal.passes)] = proposal.passes
    passes = jnp.asarray(table)[proposal_index]
    length = jnp.array(lengths)[proposal_index]
    whole = (
        ~(_trait(search, "on_column") | _trait(search, "adds"))[proposal_index]
        | search.scans_are_global
    )

    def one_pass(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, costs = carry
        assign, refit = passes[i]
        last = i == length - 1
        if any(proposal.by_row for proposal in proposals):
            by_row = _trait(search, "by_row")[proposal_index] & last
            state = when(by_row, lambda: better_rows(problem, best.state, state), state)
        # Costs depend on the hyperparameters, so these change only when every cost is redone.
        params = _estimate(problem.with_baselines(state), strict, state)
        fresh = whole & refit & ((i > 0) | last) & ~_trait(search, "by_row")[proposal_index]
        state = state._replace(params=choose(fresh, params, state.params))
        state, new = search.scan(key, problem, state, plan._replace(assign=assign, refit=refit))
        sticks = jnp.where(refit, log_rate(state.counts, problem.data.n), state.log_sticks)
        return state._replace(log_sticks=sticks), jnp.where(jnp.isnan(new), costs, new)

    def unless_dropped(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        """One pass, unless a global scan has already dropped the feature that was proposed."""
        added = (carry[0].counts > 0).sum() > (best.state.counts > 0).sum()
        wanted = (i == 0) | added | ~_trait(search, "adds")[proposal_index]
        return when(max_over_chains(wanted), lambda: one_pass(i, carry), carry)

    run_pass = unless_dropped if search.scans_are_global else one_pass
    return lax.fori_loop(0, length, run_pass, (edited, best.costs))


def _kinship(problem: Problem, state: State, feature: Array, z: Array) -> Array:
    """(features,): how closely each of the state's features is related to one given feature.

    That feature has the values ``feature``, and is in the rows of the mask ``z``. The measure is
    the squared cosine between the values, plus twice the absolute correlation between the rows.
    """
    inner = problem.placement.overlap(state.features, feature[None])[0][:, 0]
    squared_cosine = inner**2 / ((state.features**2).sum(1) * (feature**2).sum() + 1e-20)
    rates = state.counts / problem.data.n
    rate = sum_over_devices(z.sum()) / problem.data.n
    covariance = rows.count(state.z & z) / problem.data.n - rates * rate
    return squared_cosine + 2 * jnp.abs(covariance) * lax.rsqrt(
        rates * (1 - rates) * rate * (1 - rate) + 1e-12
    )
