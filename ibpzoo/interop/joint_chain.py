"""One chain of a NumPyro model that holds an ibpzoo model: a sweep of that, then NUTS."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer import NUTS
from numpyro.infer.util import constrain_fn, log_density, potential_energy
from numpyro.util import is_prng_key

from ibpzoo.analysis.outliers import discount_note
from ibpzoo.data.explained_cells import pixel_reader, unexplained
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
from ibpzoo.models.parts.part import inputs_among
from ibpzoo.sampler import warmup
from ibpzoo.sampler.run import Setup


class KernelState(NamedTuple):
    """The state of one chain of ``Kernel``.

    ``MCMC`` can collect any of it, as with ``extra_fields=["nuts.num_steps"]``.

    Attributes:
        z: every site's value, deterministic ones included.
        n_active: how many features some row has.
        log_joint: the log density of the whole model.
        diverging: whether the last step of NUTS diverged.
        nuts: the state of NumPyro's NUTS, or None if the chain does not use that.
        ours: the state as our kernels hold it.
        step: how many steps the chain has made, warm-up included.
        rng_key: the random key for the next step.
    """

    z: Sites
    n_active: Array
    log_joint: Array
    diverging: Array
    nuts: Any
    ours: Any
    step: Array
    rng_key: Array


class JointChain:
    """Pure functions that start and step one chain of a NumPyro model around an ibpzoo model.

    Args:
        around: the whole model with its data, split into ibpzoo's sites and the user's.
        nuts: makes the ``NUTS`` kernel for the user's sites, given their model.
        num_warmup: how many of the chain's steps are warm-up. With 0 there is no search.
    """

    def __init__(self, around: OuterModel, nuts: functools.partial[NUTS], num_warmup: int) -> None:
        arguments = around.recorder.arguments
        model, X = _model_and_data(around.recorder)
        self.size = len(around.recorder.after["breaks"]["value"])
        self._may_grow = model.max_features is None and len(engine_for(model).truncations) > 1
        model = model.replace(max_features=self.size)
        values, axes = observe(X, model.likelihood)
        units = model.units(values if model.discounted is None else model.screened(values))
        self.discounts = discount_note(axes, model.discounted, False) if model.discounted else None

        engine = engine_for(model)
        inputs = model.inputs_from(inputs_among(arguments), len(values))
        self.problem = engine.problem(values, units, inputs)
        effort = engine.effort(values.shape[1:], self.problem)
        steps = effort.warmup if num_warmup else 0
        self.setup = Setup(model, type(engine), axes, units, 0, steps, effort.ceiling, inputs)
        self.first: State | None = None
        if run := engine.start_in_kernel(self.setup, self.problem, arguments):
            engine = run.engine
            self.first = run.states
            self.problem = engine.supervised(self.problem, run.setup.supervision)
        self.engine = engine
        self.site_map = engine.site_map(values.shape[1:], units)
        self.directions = warmup.directions_for(engine, self.problem)
        # NumPy's arrays cannot take traced indices. The counts of rows stay plain numbers.
        self.problem = jax.tree.map(
            lambda leaf: leaf if isinstance(leaf, int) else jax.device_put(leaf), self.problem
        )
        self.around, self.factor = around, around.factor(self.problem.data.padded)
        self.variables = around.variables
        self.nuts: Any = nuts(around.theirs) if around.variables else None
        self.num_warmup = num_warmup
        forward = nuts.keywords.get("forward_mode_differentiation")
        self.differentiate: Any = jax.jacfwd if forward else jax.grad

    def size_needed(self) -> int:
        """The truncation that the data needs, found by running one chain's warm-up search.

        It is never below the current truncation. That is returned at once if the model fixes it, or
        if there is to be no search.
        """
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
            model_args = (self.around.example,)
            jax.eval_shape(
                lambda key: self.nuts.init(key, 0, None, model_args, {}), jax.random.key(0)
            )

    def started(self, keys: Array, init_params: Any) -> KernelState:
        """The first state of a chain for one key, or of a chain for each of several."""
        return (self._start if is_prng_key(keys) else jax.vmap(self._start))(keys, init_params)

    def _start(self, key: Array, init_params: Any) -> KernelState:
        """Search for the main mode, and return the chain's first state.

        A supervised model starts from its first code instead. ``init_params`` holds unconstrained
        starting values for the user's latent sites, or None to let NUTS choose them.
        """
        key, search_key, nuts_key = jax.random.split(key, 3)
        seeds = raw_seed(search_key)[None]
        states = self.first
        if states is None:
            search = self.setup, self.problem, self.directions, seeds, self.size
            states = warmup.search_at_once(*search)
        return jax.jit(self._first)(states, init_params, nuts_key, key)

    def step(self, last: KernelState) -> KernelState:
        """Advance the chain from ``last``: one sweep of the ibpzoo model, then one NUTS step."""
        key, sweep_key, nuts_key = jax.random.split(last.rng_key, 3)
        with precisely():
            state, variables = self._sweep(key_for(raw_seed(sweep_key), SWEEP_STREAM, 0), last)
        nuts = last.nuts
        if self.nuts is not None:
            model_args = (self._sites(state),)
            energy = functools.partial(potential_energy, self.around.theirs, model_args, {})
            potential = energy(variables)
            gradient = self.differentiate(energy)(variables)
            nuts = nuts._replace(
                z=variables, potential_energy=potential, z_grad=gradient, rng_key=nuts_key
            )
            nuts = self.nuts.sample(nuts, model_args, {})
        return self._gathered(state, nuts, last.step + 1, key)

    def _first(self, states: State, init_params: Any, nuts_key: Array, key: Array) -> KernelState:
        """Build a chain's first ``KernelState``, by starting NUTS beside the ibpzoo model.

        Args:
            states: the ibpzoo model's starting state, with a leading axis of one chain.
            init_params: starting values for the user's latent sites, or None.
            nuts_key: the random key that starts NUTS.
            key: the random key for the chain's first step.
        """
        state = jax.tree.map(lambda array: array[0], states)
        if self.factor is not None:
            state = state.reordered(jnp.argsort(-state.log_sticks))
        model_args = (self._sites(state),)
        nuts = self.nuts and self.nuts.init(nuts_key, self.num_warmup, init_params, model_args, {})
        return self._gathered(state, nuts, jnp.int32(0), key)

    def _sweep(self, key: Key, last: KernelState) -> tuple[State, Sites]:
        """Sweep the ibpzoo model once from the state ``last``, allowing for the user's sites.

        If those depend on Z, nothing changes in the first fifth of the warm-up.

        Returns:
            The ibpzoo model's new state, and the user's unconstrained latent values. Any of those
            that belong to a feature follow it if the features change places.
        """
        problem = self.problem
        factor = self.factor
        current = (last.ours, _variables(last.nuts))
        if factor is None:
            return sweep_once(key, self.engine.sweep(problem), problem, last.ours)[0], current[1]
        parts = self.engine.embedded(problem)
        # The user's sites start at random, and would pull Z out of the mode that the search found.
        ready = last.step >= self.num_warmup // 5
        return lax.cond(
            ready, lambda: sweep_under(key, parts, factor, problem, *current), lambda: current
        )

    def _sites(self, state: State) -> Sites:
        """The values of the ibpzoo model's NumPyro sites in one state, by their unscoped names."""
        draw = Draw.of(self.problem, state, Keep(z=True, others=True)).of_rows(self.problem.data.n)
        draws = jax.tree.map(lambda array: array[None, None], draw)
        sites = self.site_map.to_sites(draws, jnp)
        sites |= {"alpha": draws.shared.alpha, "sticks": jnp.exp(-jnp.cumsum(sites["breaks"], -1))}
        return {
            name: values[0, 0].astype(int if jnp.issubdtype(values.dtype, jnp.integer) else float)
            for name, values in sites.items()
            if name in self.around.names
        }

    def _gathered(self, state: State, nuts: Any, step: Array, key: Array) -> KernelState:
        """Assemble a ``KernelState``, with every site's value and the joint log density.

        Args:
            state: the ibpzoo model's state.
            nuts: the state of NUTS, or None if the user's model has no latent sites.
            step: how many steps the chain has made.
            key: the random key for its next step.
        """
        ibp_sites = self._sites(state)
        around = self.around
        user_sites = constrain_fn(around.theirs, (ibp_sites,), {}, _variables(nuts), True)
        density = log_joint(self.problem, state)
        return KernelState(
            z={around.names[name]: values for name, values in ibp_sites.items()} | user_sites,
            n_active=(state.counts > 0).sum(),
            log_joint=density + log_density(around.theirs, (ibp_sites,), {}, user_sites)[0],
            diverging=jnp.bool_(False) if nuts is None else nuts.diverging,
            nuts=nuts,
            ours=state,
            step=step,
            rng_key=key,
        )


def _model_and_data(recorder: SiteRecorder) -> tuple[Model, np.ndarray]:
    """The ibpzoo model that a recorder saw run, with its defaults resolved, and its data.

    The data is the model's argument X, or else the value that its site X was conditioned on.
    """
    arguments = recorder.arguments
    model = recorder.model
    if arguments["X"] is None:
        rows, *item = arguments["shape"]
        model = model.with_parts(inputs_among(arguments), rows).resolved(None, tuple(item))
        model, X = with_cells(model, recorder.after["X"]["value"])
        return model, np.asarray(X, float)
    model, X = with_cells(model, arguments["X"])
    X = np.asarray(X, float)
    model = _with_discounts(model.with_parts(inputs := inputs_among(arguments), len(X)), X, inputs)
    return model.resolved(X if model.discounted is None else model.screened(X), X.shape[1:]), X


def _with_discounts(model: Model, X: np.ndarray, inputs: dict[str, Any]) -> Model:
    """The model, set to discount any gross errors that screening finds in the data X.

    Only a ``LinearGaussian`` model that leaves ``heavy_tails`` as None, and has not yet been
    screened, is changed. ``inputs`` are what the model was given for its optional parts.
    """
    likelihood = model.likelihood or model.likelihood_for(Moments.of(X))
    is_open = isinstance(likelihood, LinearGaussian) and likelihood.heavy_tails is None
    if not is_open or model.discounted is not None:
        return model
    suspects = screen(X, model.layout(X.shape[1:]).by_column)
    outliers = unexplained(suspects, pixel_reader(X), model.inputs_from(inputs, len(X)))
    return model.replace(discounted=outliers)


def raw_seed(key: Array) -> Array:
    """Draw a raw seed for the kernels, as two 32-bit words, from a JAX random key."""
    return jax.random.bits(key, (2,), jnp.uint32)


def _variables(nuts: Any) -> Sites:
    """The user's unconstrained latent values in a NUTS state, or none if ``nuts`` is None."""
    return {} if nuts is None else nuts.z
