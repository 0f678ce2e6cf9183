"""One chain of a NumPyro model that holds ours: our sweep, and then NUTS for the rest."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer import NUTS
from numpyro.infer.util import constrain_fn, log_density, potential_energy

from ibpzoo.analysis.outliers import discount_note
from ibpzoo.data.observations import observe
from ibpzoo.data.screening import screen
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.embedded import sweep_under
from ibpzoo.inference.core.sweep import SWEEP_STREAM, Draw, Keep, log_joint, sweep_once
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import precisely
from ibpzoo.interop.outer_model import OuterModel, Sites
from ibpzoo.models.columns.tables import with_cells
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import part_types
from ibpzoo.sampler import warmup
from ibpzoo.sampler.run import Setup


class KernelState(NamedTuple):
    """One chain. ``MCMC`` can collect any of it, as with ``extra_fields=["nuts.num_steps"]``."""

    z: Sites
    """Every site's value, deterministic ones included."""
    n_active: Array
    log_joint: Array
    diverging: Array
    nuts: Any
    ours: State
    step: Array
    rng_key: Array


class JointChain:
    """A model with its data, as pure functions of one chain."""

    def __init__(self, around: OuterModel, nuts: functools.partial[NUTS], num_warmup: int) -> None:
        given = around.recorder.arguments
        model, X = _model_and_data(around.recorder)
        self.size = len(around.recorder.after["breaks"]["value"])
        self._may_grow = model.max_features is None and len(engine_for(model).truncations) > 1
        model = model.replace(max_features=self.size)
        values, axes = observe(X, model.likelihood)
        units = model.units(values if model.discounted is None else model.screened(values))
        self.discounts = discount_note(axes, model.discounted, False) if model.discounted else None

        engine = engine_for(model)
        inputs = model.inputs_from(_inputs_among(given), len(values))
        self.problem = engine.problem(values, units, inputs)
        effort = engine.effort(values.shape[1:], self.problem)
        steps = effort.warmup if num_warmup else 0
        self.setup = Setup(model, type(engine), axes, units, 0, steps, effort.ceiling, inputs)
        self.first: State | None = None
        if run := engine.start_in_kernel(self.setup, self.problem, given):
            engine = run.engine
            self.first = run.states
            self.problem = engine.supervised(self.problem, run.setup.supervision)
        self.engine = engine
        self.site_map = engine.site_map(values.shape[1:], units)
        self.directions = warmup.directions_for(engine, self.problem)
        # NumPy's arrays cannot take traced indices. The counts of rows stay plain numbers.
        self.problem = jax.tree.map(
            lambda a: a if isinstance(a, int) else jax.device_put(a), self.problem
        )
        self.around, self.factor = around, around.factor(self.problem.data.padded)
        self.nuts: Any = nuts(around.theirs) if around.variables else None
        self.num_warmup = num_warmup
        forward = nuts.keywords.get("forward_mode_differentiation")
        self.differentiate: Any = jax.jacfwd if forward else jax.grad

    def size_needed(self) -> int:
        """The truncation that a search grows to, if the model leaves it open and is to search."""
        if not (self._may_grow and self.setup.warmup):
            return self.size
        setup = self.setup._replace(model=self.setup.model.replace(max_features=None))
        directions = warmup.directions_for(setup.engine, self.problem)
        run = setup.engine.start(setup, self.problem, directions, chains=1)
        *_, last = warmup.search(run, self.problem, directions)
        return max(last.states.size, self.size)

    def resume(self) -> None:
        """Get ready to step from a state that another run ended in, with no search."""
        if self.nuts is not None:  # NUTS makes its step as it starts
            ours = (self.around.example,)
            jax.eval_shape(lambda key: self.nuts.init(key, 0, None, ours, {}), jax.random.key(0))

    def start(self, key: Array, init_params: Any) -> KernelState:
        """The state after the search."""
        key, search_key, nuts_key = jax.random.split(key, 3)
        seeds = _seed(search_key)[None]
        states = self.first
        if states is None:
            search = self.setup, self.problem, self.directions, seeds, self.size
            states = warmup.search_at_once(*search)
        return jax.jit(self._first)(states, init_params, nuts_key, key)

    def step(self, last: KernelState) -> KernelState:
        """The next state."""
        key, sweep_key, nuts_key = jax.random.split(last.rng_key, 3)
        with precisely():
            state, variables = self._sweep(key_for(_seed(sweep_key), SWEEP_STREAM, 0), last)
        nuts = last.nuts
        if self.nuts is not None:
            ours = (self._sites(state),)
            energy = functools.partial(potential_energy, self.around.theirs, ours, {})
            now = energy(variables)
            gradient = self.differentiate(energy)(variables)
            nuts = nuts._replace(
                z=variables, potential_energy=now, z_grad=gradient, rng_key=nuts_key
            )
            nuts = self.nuts.sample(nuts, ours, {})
        return self._gathered(state, nuts, last.step + 1, key)

    def _first(self, states: State, init_params: Any, nuts_key: Array, key: Array) -> KernelState:
        state = jax.tree.map(lambda a: a[0], states)
        if self.factor is not None:
            state = state.reordered(jnp.argsort(-state.log_sticks))
        ours = (self._sites(state),)
        nuts = self.nuts and self.nuts.init(nuts_key, self.num_warmup, init_params, ours, {})
        return self._gathered(state, nuts, jnp.int32(0), key)

    def _sweep(self, key: Key, last: KernelState) -> tuple[State, Sites]:
        problem = self.problem
        factor = self.factor
        now = (last.ours, _variables(last.nuts))
        if factor is None:
            return sweep_once(key, self.engine.sweep(problem), problem, last.ours)[0], now[1]
        parts = self.engine.embedded(problem)
        # The user's sites start at random, and would pull Z out of the mode that the search found.
        ready = last.step >= self.num_warmup // 5
        return lax.cond(ready, lambda: sweep_under(key, parts, factor, problem, *now), lambda: now)

    def _sites(self, state: State) -> Sites:
        draw = Draw.of(self.problem, state, Keep(z=True, others=True)).of_rows(self.problem.data.n)
        draws = jax.tree.map(lambda array: array[None, None], draw)
        sites = self.site_map.to_sites(draws, jnp)
        sites |= {"alpha": draws.shared.alpha, "sticks": jnp.exp(-jnp.cumsum(sites["breaks"], -1))}
        return {
            name: a[0, 0].astype(int if jnp.issubdtype(a.dtype, jnp.integer) else float)
            for name, a in sites.items()
            if name in self.around.names
        }

    def _gathered(self, state: State, nuts: Any, step: Array, key: Array) -> KernelState:
        ours = self._sites(state)
        around = self.around
        theirs = constrain_fn(around.theirs, (ours,), {}, _variables(nuts), True)
        density = log_joint(self.problem, state)
        return KernelState(
            z={around.names[own]: values for own, values in ours.items()} | theirs,
            n_active=(state.counts > 0).sum(),
            log_joint=density + log_density(around.theirs, (ours,), {}, theirs)[0],
            diverging=jnp.bool_(False) if nuts is None else nuts.diverging,
            nuts=nuts,
            ours=state,
            step=step,
            rng_key=key,
        )


def _model_and_data(recorder: SiteRecorder) -> tuple[Model, np.ndarray]:
    """The resolved model that a recorder saw run, and its data: given, or else conditioned on."""
    given = recorder.arguments
    model = recorder.model
    if given["X"] is None:
        rows, *item = given["shape"]
        model = model.with_parts(_inputs_among(given), rows).resolved(None, tuple(item))
        model, X = with_cells(model, recorder.after["X"]["value"])
        return model, np.asarray(X, float)
    model, X = with_cells(model, given["X"])
    X = np.asarray(X, float)
    model = _with_discounts(model.with_parts(_inputs_among(given), len(X)), X)
    return model.resolved(X if model.discounted is None else model.screened(X), X.shape[1:]), X


def _inputs_among(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a model's arguments that are the inputs of an optional part."""
    return {name: value for name, value in arguments.items() if name in part_types()}


def _with_discounts(model: Model, X: np.ndarray) -> Model:
    """The model, with any gross errors discounted if its ``LinearGaussian`` leaves that open."""
    likelihood = model.likelihood or model.likelihood_for(Moments.of(X))
    is_open = isinstance(likelihood, LinearGaussian) and likelihood.heavy_tails is None
    if not is_open or model.discounted is not None:
        return model
    return model.replace(discounted=screen(X, model.layout(X.shape[1:]).by_column))


def _seed(key: Array) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def _variables(nuts: Any) -> Sites:
    return {} if nuts is None else nuts.z
