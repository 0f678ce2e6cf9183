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
from ibpzoo.programs.probing import row_axes
from ibpzoo.programs.structure import discrete_refusal
from ibpzoo.system.errors import InputError

Sites = dict[str, Any]


class NeedsGeneralEngine(Exception):
    """A function holds no ibpzoo model, or that model's own kernels cannot serve it."""


class OuterModel:
    """A user's NumPyro model with its arguments, split into ibpzoo's sites and the user's.

    ibpzoo's values go by their unscoped names. The user's are unconstrained, as NUTS holds them. A
    model that our own kernels cannot serve raises ``NeedsGeneralEngine``.

    Args:
        model: an ibpzoo model, or a NumPyro model that runs one once.
        args, kwargs: the arguments to call it with.
    """

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._run = lambda: model(*args, **kwargs)
        seeded = handlers.substitute(handlers.seed(self._run, 0), substitute_fn=_example)
        recorders: list[SiteRecorder] = []

        def record(recorder: SiteRecorder) -> None:
            recorders.append(recorder)
            X = recorder.arguments["X"]
            model = recorder.model
            # NumPyro's errors would not name the cell. A mixed table is checked by its model.
            if X is not None and not takes_as_mixed(model, X):
                observe(X, model.likelihood)

        with listening(record):
            trace = handlers.trace(seeded).get_trace()
        if len(recorders) != 1:
            raise NeedsGeneralEngine
        self.recorder: SiteRecorder = recorders[0]
        check_program(self.recorder.model)
        self.names = {local_name: site["name"] for local_name, site in self.recorder.after.items()}
        """Our sites' names in the whole model, which a scope may have changed."""
        for local_name in self.names:
            _check_untouched(local_name, self.recorder, trace)
        self.example = {
            local_name: site["value"]
            for local_name, site in self.recorder.after.items()
            if _latent(site)
        }
        """A value for each of our latent sites."""
        user_sites = {name: site for name, site in trace.items() if name not in self.names.values()}
        self.variables = {
            name: _unconstrained(site) for name, site in user_sites.items() if _latent(site)
        }
        """An example of each of the user's latent sites."""
        self._on_z = self._check_dependence()

    def theirs(self, ours: Sites) -> None:
        """Run the user's part of the model, as a NumPyro model with ibpzoo's sites hidden.

        ``ours`` holds the values that those sites are fixed at, by their unscoped names.
        """
        handlers.block(self._given(ours), hide=list(self.names.values()))()

    def factor(self, padded: int) -> OuterFactor | None:
        """The factor that the user's sites put on Z, or None if none of them depends on Z.

        ``padded`` is the number of rows that the kernels pad the data to.
        """
        if not self._on_z:
            return None
        rows, size = self.example["Z"].shape
        axes = self._row_axes()

        def terms(z: Array, variables: Sites) -> Terms:
            by_site = self._terms_at(z[:, :rows].T, variables)
            row_terms = (jnp.moveaxis(by_site.pop(name), axis, 0) for name, axis in axes.items())
            by_row = sum((term.reshape(rows, -1).sum(1) for term in row_terms), jnp.zeros(rows))
            return Terms(jnp.pad(by_row, (0, padded - rows)), tuple(by_site.values()))

        def reordered(variables: Sites, order: Array) -> Sites:
            # This only proposes, so to mistake another axis for the columns' does no harm.
            return {
                name: value.take(order, value.shape.index(size)) if size in value.shape else value
                for name, value in variables.items()
            }

        return OuterFactor(terms, reordered, coupled=len(axes) < len(self._on_z))

    def _given(self, ibp_sites: Sites) -> Callable[[], Any]:
        """The whole model as a function of no arguments, with ibpzoo's sites fixed.

        ``ibp_sites`` holds their values, by their unscoped names.
        """
        return handlers.substitute(
            self._run, {self.names[local_name]: value for local_name, value in ibp_sites.items()}
        )

    def _terms_at(self, Z: Array, variables: Sites) -> dict[str, Array]:
        """The log density of each of the user's sites, as NUTS sees it, and not added up.

        Args:
            Z: (rows, features), which features each row has.
            variables: the unconstrained values of the user's latent sites.
        """
        ibp_sites = {**self.example, "Z": Z.astype(int)}
        return _log_terms(lambda: self.theirs(ibp_sites), variables)

    def _check_dependence(self) -> list[str]:
        """The names of the user's sites that depend on Z.

        It raises ``NeedsGeneralEngine`` for any other link between ibpzoo's sites and the user's.
        """

        def all_terms(**values: Any) -> dict[str, Array]:
            ibp_sites = {
                local_name: values.pop(self.names[local_name]) for local_name in self.example
            }
            return _log_terms(self._given(ibp_sites), values)

        example = {self.names[local_name]: value for local_name, value in self.example.items()}
        sources = eval_provenance(all_terms, **example, **self.variables)
        ibp_names = set(self.names.values())
        z_name = self.names["Z"]
        for name, parents in sources.items():
            if name not in ibp_names and parents & ibp_names:
                engine_for(self.recorder.model).check_outer_use(name)
            if name in ibp_names and parents - ibp_names:  # ours depends on one of the user's
                raise NeedsGeneralEngine
            if name not in ibp_names and parents & ibp_names - {z_name}:
                raise NeedsGeneralEngine
        return [
            name for name, parents in sources.items() if name not in ibp_names and z_name in parents
        ]

    def _row_axes(self) -> dict[str, int]:
        """For each user's site that seems to have a separate term for each row of Z, its axis."""
        rng = np.random.default_rng(0)
        variables = {
            name: rng.uniform(-1, 1, np.shape(first)) for name, first in self.variables.items()
        }
        terms = jax.jit(self._terms_at)
        return row_axes(lambda Z: terms(Z, variables), self.example["Z"].shape, self._on_z)


def _example(site: Sites) -> Any:
    """Draw a value from the prior for a NumPyro site that has none, and otherwise return None.

    It serves as a ``substitute_fn``. Any value that the site had is noted under ``"preset"``.
    """
    site["preset"] = site.get("value")
    return init_to_sample(site) if site["preset"] is None else None


def _latent(site: Sites) -> bool:
    """Whether a site in a NumPyro trace is sampled and not observed."""
    return site["type"] == "sample" and not site["is_observed"]


def _unconstrained(site: Sites) -> Array:
    """A latent NumPyro site's value in unconstrained space, as NUTS holds it.

    It raises ``InputError`` if the site is discrete.
    """
    if site["fn"].support.is_discrete:
        raise InputError(discrete_refusal(site["name"], is_ours=False))
    return biject_to(site["fn"].support).inv(site["value"])


def _check_untouched(local_name: str, recorder: SiteRecorder, trace: Sites) -> None:
    """Raise ``NeedsGeneralEngine`` if the user's handlers or plates have changed one of our sites.

    It does so too for a site X that has no data.

    Args:
        local_name: the site's name in the ibpzoo model, before any scope.
        recorder: holds each of that model's sites, before and after the user's handlers.
        trace: the trace of the whole model.
    """
    before = recorder.before[local_name]
    after = recorder.after[local_name]
    name = after["name"]
    is_conditioned = after.get("is_observed") and not before["is_observed"]
    if (local_name == "X" and _latent(after)) or (local_name != "X" and is_conditioned):
        raise NeedsGeneralEngine
    substituted = after.get("preset") is not before["value"]
    if (
        name not in trace
        or (substituted and (local_name != "X" or before["is_observed"]))
        or any(before.get(field) is not after.get(field) for field in ("fn", "scale"))
        or len(before["cond_indep_stack"]) != len(after["cond_indep_stack"])
        or after.get("stop")
    ):
        raise NeedsGeneralEngine


def _log_terms(model: Callable[[], Any], variables: Sites) -> dict[str, Array]:
    """The scaled log probability of each sample site of a NumPyro model, not added up.

    ``variables`` holds the latent sites' unconstrained values. The Jacobians of their constraints
    are among the terms.
    """
    traced = handlers.trace(model)
    potential_energy(traced, (), {}, variables)  # which constrains them, and adds their Jacobians
    return {
        name: site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])
        for name, site in traced.trace.items()
        if site["type"] == "sample"
    }
