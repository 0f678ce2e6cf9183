"""``Kernel``: our sweep as a NumPyro ``MCMCKernel``, beside NUTS for the rest of a larger model."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from operator import is_
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from ibpzoo.inference.runtime.compiler import guard_other_programs
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.interop.general_chain import GeneralChain
from ibpzoo.interop.joint_chain import JointChain, KernelState
from ibpzoo.interop.outer_model import NeedsGeneralEngine, OuterModel
from ibpzoo.models.common.truncation import DEFAULT_SIZE, call_with_size
from ibpzoo.models.likelihoods.custom import CustomLikelihood
from ibpzoo.programs.call import Call
from ibpzoo.system.errors import InputError

_Chain = JointChain | GeneralChain


class Kernel(MCMCKernel):
    """Sample a model with NumPyro's ``MCMC``.

    >>> kernel = ibp.Kernel(ibp.IBP(ibp.NoisyOr(0.9, 0.1, 0.4), max_features=2))
    >>> mcmc = MCMC(kernel, num_warmup=0, num_samples=5, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), np.eye(3))
    >>> mcmc.get_samples()["Z"].shape
    (5, 3, 2)

    Unless ``num_warmup`` is 0, each chain starts from the same search as in ``fit``. If
    ``max_features`` is None, a search also sizes the truncation. ``kernel.model`` is then the model
    with that truncation, for ``Predictive``.

    Args:
        model: an ibpzoo model, or a NumPyro model of yours that runs one or calls ``buffet``. An
            ibpzoo model keeps its own kernels if your sites depend on nothing of it but Z.
        nuts: arguments for the ``NUTS`` that samples your latent sites.
    """

    sample_field = "z"
    default_fields = "z", "n_active", "log_joint", "diverging"

    _sample_fn = True
    """With this, ``MCMC`` does not call ``init`` when it has a state to carry on from."""

    def __init__(self, model: Callable[..., Any], **nuts: Any) -> None:
        if not callable(model) or isinstance(model, type):
            raise TypeError(f"Kernel takes a model, as in Kernel(IBP()), not {model!r}.")
        self._given = self.model = model
        self._nuts = functools.partial(NUTS, **nuts)
        self._nuts(model)  # a wrong argument fails now
        self._chain: _Chain | None = None
        self._arguments: list[Any] = []
        """The leaves of the model's arguments that the chain was made for."""

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        """The first state of a chain, or of one chain for each key. ``MCMC`` calls it.

        Args:
            rng_key: one random key, or one for each vectorized chain.
            num_warmup: how many steps will be warm-up. With 0 there is no search for the mode.
            init_params: starting values for your own latent sites, or None.
            model_args, model_kwargs: the arguments to call the model with.
        """
        refuse_if_forked()
        _refuse_traced(model_args, model_kwargs)
        with jax.core.eval_context():  # parallel chains are traced, but the model needs its values
            chain = self._new_chain(DEFAULT_SIZE, num_warmup, model_args, model_kwargs)
            if (size := chain.size_needed()) > chain.size:
                chain = self._larger_chain(size, num_warmup, model_args, model_kwargs)
        if unknown := sorted(set(init_params or ()) - set(chain.variables)):
            raise InputError(
                f"init_params can start only your own latent sites, and {unknown[0]!r} is not one. "
                "Leave it out: the search starts the ibpzoo model's."
            )
        if chain.discounts:
            warnings.warn(chain.discounts, stacklevel=2)
        if init_params:  # NUTS needs gradients, which integers lack
            init_params = {name: jnp.asarray(value, float) for name, value in init_params.items()}
        state = chain.started(rng_key, init_params)
        density = state.log_joint
        if not isinstance(density, jax.core.Tracer) and not np.isfinite(density).all():
            raise InputError(
                "The model's log density is not finite where the chains start. Check that your "
                "own data has no NaN, and that your sites allow any Z, even a row of zeros."
            )
        return state

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        """The next state, after one sweep of all the sites.

        ``model_args`` and ``model_kwargs`` are the arguments to call the model with.
        """
        _refuse_traced(model_args, model_kwargs)
        chain = self._chain
        arguments = jax.tree.leaves((model_args, model_kwargs))
        has_same_arguments = len(arguments) == len(self._arguments) and all(
            map(is_, arguments, self._arguments)
        )
        size = state.ours.z.shape[-2]
        if chain is None or not has_same_arguments or chain.size != size:
            with jax.core.eval_context():
                chain = self._new_chain(size, 0, model_args, model_kwargs)
                chain.resume()
        return (chain.step if is_prng_key(state.rng_key) else jax.vmap(chain.step))(state)

    def _new_chain(self, size: int, num_warmup: int, args: Any, kwargs: Any) -> _Chain:
        """Make, keep and return the chain that samples the model on these arguments.

        Args:
            size: the truncation, unless the ibpzoo model has a ``max_features``.
            num_warmup: how many steps will be warm-up.
            args, kwargs: the arguments to call the model with.
        """
        self.model = self._given
        if size != DEFAULT_SIZE:
            self.model = functools.partial(call_with_size, size, self._given)
        self._arguments = jax.tree.leaves((args, kwargs))
        self._chain = None
        try:
            around = OuterModel(self.model, args, kwargs or {})
        except NeedsGeneralEngine:
            around = None
        if around is None:
            guard_other_programs()
            self.model = self._given
            self._chain = GeneralChain(
                Call(self.model, args, kwargs or {}), self._nuts.keywords, num_warmup
            )
            return self._chain
        ibp_model = around.recorder.model
        if ibp_model.max_features:
            self.model = self._given
        if isinstance(ibp_model.likelihood, CustomLikelihood) or self._given is not ibp_model:
            guard_other_programs()
        self._chain = JointChain(around, self._nuts, num_warmup)
        return self._chain

    def _larger_chain(self, size: int, num_warmup: int, args: Any, kwargs: Any) -> _Chain:
        """Make the chain again, with the larger truncation that the data needs.

        It raises ``InputError`` if the user's model does not run with so many features.

        Args:
            size: the new truncation.
            num_warmup: how many steps will be warm-up.
            args, kwargs: the arguments to call the model with.
        """
        try:
            return self._new_chain(size, num_warmup, args, kwargs)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The data needs room for {size} features, and your model does not run with that "
                f"many: {error} Size your sites by Z.shape[1], or give the model a max_features."
            ) from error

    def get_diagnostics_str(self, state: KernelState) -> str:
        """The text for NumPyro's progress bar, which says how many features are in use."""
        return f"{state.n_active} features in use"

    def refresh(self, *_: Any, **__: Any) -> NoReturn:
        """Raise ``InputError``, as this kernel cannot be a block of NumPyro's ``Gibbs``."""
        raise InputError(
            "Kernel cannot be a block of another kernel. Give it your whole model, as in "
            "MCMC(Kernel(model)), and it will run NUTS on your sites."
        )

    wrap_model = refresh

    def __getstate__(self) -> dict[str, Any]:
        """The attributes to pickle, without the chain, which is made again when it is needed."""
        return vars(self) | {"_chain": None, "_arguments": []}


def _refuse_traced(*arguments: Any) -> None:
    """Raise ``InputError`` if any of a model's arguments is a JAX tracer, and so has no value."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        raise InputError(
            "Kernel needs the values of the model's arguments, and these are traced. Leave "
            "jit_model_args as False, and do not pass the data through jax.jit or jax.vmap."
        )
