"""What a user's NumPyro model does around ours, and whether our kernels can sample it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_sample
from numpyro.infer.util import potential_energy
from numpyro.ops.provenance import eval_provenance

from ibpzoo.data.observations import observe
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.outer_factor import OuterFactor, Terms
from ibpzoo.models.columns.tables import takes_as_mixed
from ibpzoo.models.combinations import check_program
from ibpzoo.models.common.site_recorder import SiteRecorder, listening
from ibpzoo.system.errors import InputError

Sites = dict[str, Any]

PROBES = 8


class OuterModel:
    """A model with its arguments, split into our sites and the user's.

    Our values go by their own names. The user's are unconstrained, as NUTS holds them.
    """

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._run = lambda: model(*args, **kwargs)
        seeded = handlers.substitute(handlers.seed(self._run, 0), substitute_fn=_example)
        heard: list[SiteRecorder] = []

        def hear(recorder: SiteRecorder) -> None:
            heard.append(recorder)
            X = recorder.arguments["X"]
            model = recorder.model
            # NumPyro's errors would not name the cell. A mixed table is checked by its model.
            if X is not None and not takes_as_mixed(model, X):
                observe(X, model.likelihood)

        with listening(hear):
            trace = handlers.trace(seeded).get_trace()
        if len(heard) != 1:
            raise InputError(
                f"Kernel needs a model that runs one of ibpzoo's, once, but this runs "
                f"{len(heard)}. Give it such as IBP(), or a function that calls one on the data."
            )
        self.recorder: SiteRecorder = heard[0]
        check_program(self.recorder.model)
        self.names = {own: site["name"] for own, site in self.recorder.after.items()}
        """Our sites' names in the whole model, which a scope may have changed."""
        for own in self.names:
            _check_untouched(own, self.recorder, trace)
        self.example = {own: s["value"] for own, s in self.recorder.after.items() if _latent(s)}
        """A value for each of our latent sites."""
        theirs = {name: s for name, s in trace.items() if name not in self.names.values()}
        self.variables = {name: _unconstrained(s) for name, s in theirs.items() if _latent(s)}
        """An example of each of the user's latent sites."""
        self._on_z = self._check_dependence()

    def theirs(self, ours: Sites) -> None:
        """The user's part of the model, given ours."""
        handlers.block(self._given(ours), hide=list(self.names.values()))()

    def factor(self, padded: int) -> OuterFactor | None:
        """Its effect on Z, if it has any, for kernels that pad the rows to this many."""
        if not self._on_z:
            return None
        rows, size = self.example["Z"].shape
        axes = self._row_axes()

        def terms(z: Array, variables: Sites) -> Terms:
            each = self._terms_at(z[:, :rows].T, variables)
            own = (jnp.moveaxis(each.pop(name), axis, 0) for name, axis in axes.items())
            by_row = sum((a.reshape(rows, -1).sum(1) for a in own), jnp.zeros(rows))
            return Terms(jnp.pad(by_row, (0, padded - rows)), tuple(each.values()))

        def reordered(variables: Sites, order: Array) -> Sites:
            # This only proposes, so to mistake another axis for the columns' does no harm.
            return {
                name: a.take(order, a.shape.index(size)) if size in a.shape else a
                for name, a in variables.items()
            }

        return OuterFactor(terms, reordered, coupled=len(axes) < len(self._on_z))

    def _given(self, ours: Sites) -> Callable[[], Any]:
        return handlers.substitute(self._run, {self.names[own]: a for own, a in ours.items()})

    def _terms_at(self, Z: Array, variables: Sites) -> dict[str, Array]:
        """The user's log density, as NUTS sees it, site by site and not added up."""
        ours = {**self.example, "Z": Z.astype(int)}
        return _log_terms(lambda: self.theirs(ours), variables)

    def _check_dependence(self) -> list[str]:
        """Refuse any link between the two parts but from Z. Returns the sites that it reaches."""

        def every_term(**values: Any) -> dict[str, Array]:
            ours = {own: values.pop(self.names[own]) for own in self.example}
            return _log_terms(self._given(ours), values)

        example = {self.names[own]: a for own, a in self.example.items()}
        sources = eval_provenance(every_term, **example, **self.variables)
        ours = set(self.names.values())
        z = self.names["Z"]
        for name, parents in sources.items():
            if name in ours and (others := sorted(parents - ours)):
                raise InputError(
                    f"The site {name!r} depends on your variable {others[0]!r}. Kernel needs the "
                    "data and the priors of an ibpzoo model to be constants. Make them so, or "
                    "sample with NumPyro's DiscreteHMCGibbs."
                )
            if name not in ours and parents & ours:
                engine_for(self.recorder.model).check_outer_use(name)
            if name not in ours and (others := sorted(parents & ours - {z})):
                raise InputError(
                    f"Your site {name!r} depends on {others[0]!r}, and Kernel can take into "
                    f"account only what depends on {z!r}. Use that alone, or sample with NumPyro's "
                    "DiscreteHMCGibbs. A numpyro.deterministic may use any site."
                )
        return [name for name, parents in sources.items() if name not in ours and z in parents]

    def _row_axes(self) -> dict[str, int]:
        """The sites along an axis of which each row's term seems to depend on its own z alone."""
        rng = np.random.default_rng(0)
        shape = self.example["Z"].shape
        variables = {name: rng.uniform(-1, 1, np.shape(a)) for name, a in self.variables.items()}
        pairs = rng.random((2, PROBES, *shape)) < 0.5
        taken = rng.random((PROBES, shape[0])) < 0.5
        trials = np.concatenate([*pairs, np.where(taken[..., None], *pairs)])
        terms = jax.jit(lambda Z, given: jax.lax.map(lambda z: self._terms_at(z, given), Z))
        results = terms(trials, variables)
        axes = {}
        for name in self._on_z:
            values = np.asarray(results[name])
            for axis in np.flatnonzero(np.equal(values.shape[1:], shape[0])).tolist():
                a, b, mixed = np.moveaxis(values, axis + 1, 1).reshape(3, PROBES, shape[0], -1)
                if np.allclose(mixed, np.where(taken[..., None], a, b), 1e-5, 1e-5, True):
                    axes[name] = axis
        return axes


def _example(site: Sites) -> Any:
    """A value for a site that has none. One that it already has is noted."""
    site["preset"] = site.get("value")
    return init_to_sample(site) if site["preset"] is None else None


def _latent(site: Sites) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _unconstrained(site: Sites) -> Array:
    if site["fn"].support.is_discrete:
        raise InputError(
            f"Your site {site['name']!r} is discrete and not observed, so NUTS cannot sample it. "
            "Observe it or sum it out. For outcomes that are missing, use numpyro.handlers.mask."
        )
    return biject_to(site["fn"].support).inv(site["value"])


def _check_untouched(own: str, recorder: SiteRecorder, trace: Sites) -> None:
    before = recorder.before[own]
    after = recorder.after[own]
    name = after["name"]
    if own == "X" and _latent(after):
        raise InputError("Kernel needs data. Give it to the model, as in mcmc.run(key, X).")
    if own != "X" and after.get("is_observed") and not before["is_observed"]:
        raise InputError(
            f"The site {own!r} is conditioned, and Kernel cannot hold it fixed. To fix a "
            "hyperparameter, give the model a number for it, as in IBP(alpha=2.0)."
        )
    substituted = after.get("preset") is not before["value"]
    if (
        name not in trace
        or (substituted and (own != "X" or before["is_observed"]))
        or any(before.get(field) is not after.get(field) for field in ("fn", "scale"))
        or len(before["cond_indep_stack"]) != len(after["cond_indep_stack"])
        or after.get("stop")
    ):
        raise InputError(
            f"A handler or a plate has changed the site {own!r}, so Kernel would sample another "
            "model than yours. Call the ibpzoo model outside it. Only scope may stay. To leave "
            "data out, use NaN."
        )


def _log_terms(model: Callable[[], Any], variables: Sites) -> dict[str, Array]:
    traced = handlers.trace(model)
    potential_energy(traced, (), {}, variables)  # which constrains them, and adds their Jacobians
    return {
        name: site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])
        for name, site in traced.trace.items()
        if site["type"] == "sample"
    }
