"""``Kernel``: our sweep as a NumPyro ``MCMCKernel``, beside NUTS for the rest of a larger model."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from ibpzoo.inference.runtime.compiler import miscompilation_warning
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.interop.joint_chain import JointChain, KernelState
from ibpzoo.interop.outer_model import OuterModel
from ibpzoo.models.likelihoods.custom import CustomLikelihood
from ibpzoo.system.errors import InputError


class Kernel(MCMCKernel):
    """Sample a model with NumPyro's ``MCMC``.

    >>> kernel = ibp.Kernel(ibp.IBP(ibp.NoisyOr(0.9, 0.1, 0.4), max_features=2))
    >>> mcmc = MCMC(kernel, num_warmup=0, num_samples=5, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), np.eye(3))
    >>> mcmc.get_samples()["Z"].shape
    (5, 3, 2)

    Unless ``num_warmup`` is 0, each chain starts from the same search as in ``fit``.

    Args:
        model: an ibpzoo model, or a NumPyro model of yours that runs one. Your sites may depend on
            its Z. Any other link between the two is refused.
        nuts: arguments for the ``NUTS`` that samples your latent sites.
    """

    sample_field = "z"
    default_fields = "z", "n_active", "log_joint", "diverging"

    def __init__(self, model: Callable[..., Any], **nuts: Any) -> None:
        if not callable(model) or isinstance(model, type):
            raise TypeError(f"Kernel takes a model, as in Kernel(IBP()), not {model!r}.")
        self.model = model
        self._nuts = functools.partial(NUTS, **nuts)
        self._nuts(model)  # a wrong argument fails now

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        """The first state of a chain, or of one for each key."""
        refuse_if_forked()
        _refuse_traced(model_args, model_kwargs)
        with jax.core.eval_context():  # parallel chains are traced, but the model needs its values
            around = OuterModel(self.model, model_args, model_kwargs or {})
            self._chain = JointChain(around, self._nuts, num_warmup)
        if unknown := sorted(set(init_params or ()) - set(around.variables)):
            raise InputError(
                f"init_params can start only your own latent sites, and {unknown[0]!r} is not one. "
                "Leave it out: the search starts the ibpzoo model's."
            )
        ours = around.recorder.model
        own_code = isinstance(ours.likelihood, CustomLikelihood) or self.model is not ours
        if own_code and (caution := miscompilation_warning()):
            warnings.warn(caution, stacklevel=2)
        if init_params:  # NUTS needs gradients, which integers lack
            init_params = {name: jnp.asarray(a, float) for name, a in init_params.items()}
        start = self._chain.start
        state = (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)
        density = state.log_joint
        if not isinstance(density, jax.core.Tracer) and not np.isfinite(density).all():
            raise InputError(
                "The model's log density is not finite where the chains start. Check that your "
                "own data has no NaN, and that your sites allow any Z, even a row of zeros."
            )
        return state

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        """One sweep, and then one step of NUTS."""
        _refuse_traced(model_args, model_kwargs)
        step = self._chain.step
        return (step if is_prng_key(state.rng_key) else jax.vmap(step))(state)

    def get_diagnostics_str(self, state: KernelState) -> str:
        """For the progress bar."""
        return f"{state.n_active} features in use"

    def refresh(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse to be a block of NumPyro's ``Gibbs``."""
        raise InputError(
            "Kernel cannot be a block of another kernel. Give it your whole model, as in "
            "MCMC(Kernel(model)), and it will run NUTS on your sites."
        )

    wrap_model = refresh

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chain"}


def _refuse_traced(*arguments: Any) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        raise InputError(
            "Kernel needs the values of the model's arguments, and these are traced. Leave "
            "jit_model_args as False, and do not pass the data through jax.jit or jax.vmap."
        )
