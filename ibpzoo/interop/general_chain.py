"""One chain of any NumPyro model with a buffet, by the general engine, for ``Kernel``."""

from __future__ import annotations

import collections
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.util import is_prng_key

from ibpzoo.inference.core.sweep import SWEEP_STREAM
from ibpzoo.inference.general.density import Density
from ibpzoo.inference.general.sweep import Chain, Tuning, record_of, sweep
from ibpzoo.inference.numerics.randomness import chain_seeds, key_for
from ibpzoo.inference.runtime.programs import precisely
from ibpzoo.interop.joint_chain import KernelState, raw_seed
from ibpzoo.programs.call import Call
from ibpzoo.programs.chains import burn_in_of, effort_for, stacked
from ibpzoo.programs.program import Program
from ibpzoo.programs.search import Search
from ibpzoo.system.errors import InputError


class GeneralChain:
    """Functions that start and step one chain, with the methods of ``JointChain``.

    Args:
        call: the model and its arguments.
        nuts: the user's arguments for NUTS.
        num_warmup: how many of the chain's steps are warm-up. With 0 the search tries no changes.
    """

    discounts = None
    """No cell is discounted as an outlier."""

    def __init__(self, call: Call, nuts: dict[str, Any], num_warmup: int) -> None:
        if others := sorted(set(nuts) - set(Tuning._fields)):
            raise InputError(
                f"This model's NUTS adapts itself to Z, and cannot take {others[0]}. It takes only "
                f"{' and '.join(Tuning._fields)}."
            )
        self._program = program = Program(call)
        effort = effort_for(program)
        self._tuning = effort.tuning._replace(**nuts)
        self._num_warmup = num_warmup
        self._budget = effort.warmup - burn_in_of(effort.warmup) if num_warmup else 0
        self._density = Density(program.target, jax.device_put(program.arrays()))
        self.size = program.size
        self.variables = program.target.latent

    def size_needed(self) -> int:
        """The truncation, which does not grow."""
        return self.size

    def resume(self) -> None:
        """Get ready to step from a state that another run ended in, which takes nothing."""

    def started(self, keys: Array, init_params: Any) -> KernelState:
        """Search for the main mode, and return the first state for one key, or for each of several.

        ``init_params`` holds unconstrained starting values for any latent sites, or is None.
        """
        if isinstance(keys, jax.core.Tracer):
            # Parallel chains are traced, and a search cannot be. Each picks one of several.
            with jax.core.eval_context():
                found = self._searched(chain_seeds(0, jax.local_device_count()))
            place = jax.random.randint(keys, (), 0, len(found.z))
            return self._first(
                jax.tree.map(lambda a: jnp.asarray(a)[place], found), keys, init_params
            )
        if is_prng_key(keys):
            found = self._searched(np.asarray(raw_seed(keys))[None])
            return jax.jit(self._first)(
                jax.tree.map(lambda array: array[0], found), keys, init_params
            )
        found = self._searched(np.asarray(jax.vmap(raw_seed)(keys)))
        return jax.jit(jax.vmap(self._first))(found, keys, init_params)

    def step(self, last: KernelState) -> KernelState:
        """Advance the chain from ``last`` by one sweep."""
        key, sweep_key = jax.random.split(last.rng_key)
        position = last.ours, last.step, self._num_warmup, self._tuning
        with precisely():
            chain, diverging = sweep(
                key_for(raw_seed(sweep_key), SWEEP_STREAM, 0), self._density, *position
            )
        return self._gathered(chain, diverging, last.step + 1, key)

    def _searched(self, seeds: np.ndarray) -> Chain:
        """The states, with the chains first, in which a search from each raw seed ends."""
        searches = [Search(self._program, seed, self._budget) for seed in seeds]
        for search in searches:
            collections.deque(search.run(), 0)
            if self._budget:  # no other chain can show that this one is stuck
                collections.deque(search.again(), 0)
        return stacked(search.chain() for search in searches)

    def _first(self, chain: Chain, key: Array, init_params: Any) -> KernelState:
        """A chain's first ``KernelState``, with any starting values that the user gave."""
        given = {name: value.astype(jnp.float32) for name, value in (init_params or {}).items()}
        chain = chain._replace(values=chain.values | given)
        return self._gathered(chain, jnp.bool_(False), jnp.int32(0), key)

    def _gathered(self, chain: Chain, diverging: Array, step: Array, key: Array) -> KernelState:
        """Assemble a ``KernelState``, with every site's value and the joint log density."""
        sites, stats = record_of(self._density, chain, diverging)
        presence = self._program.target.presence
        sites[presence] = sites[presence].astype(int)
        return KernelState(
            sites, stats["n_active"], stats["log_joint"], diverging, None, chain, step, key
        )
