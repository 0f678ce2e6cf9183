"""``Program``: a user's NumPyro function on some data, made ready for the general engine."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.general.density import Evaluation, Site, Target, Values
from ibpzoo.programs import probing
from ibpzoo.programs.call import Call, Message
from ibpzoo.programs.lifted import Lifted
from ibpzoo.programs.structure import Structure, structure_of
from ibpzoo.programs.terms import feasible_value, from_free, innermost, term_of
from ibpzoo.system.errors import InputError


class Program:
    """A call of a NumPyro function, as a ``Target`` for the general engine.

    Args:
        call: the function and its arguments.
        held: examples of the latent sites that are not to be sampled, constrained.
        known: the sites' axes as a fit found them. If None, they are found here.
        tied: whether a fit found that its rows only look independent.

    Attributes:
        centres, scales: each sampled site's prior mean and deviation, unconstrained. They are 0 and
            1 where the prior gives none.
        is_whole: whether every latent site is sampled, as in a fit.
        example: its terms at one arbitrary state, which is always the same.
        symmetries: how the sites follow the features, unless they were ``known``.
    """

    def __init__(
        self,
        call: Call,
        held: Values | None = None,
        known: Mapping[str, Site] | None = None,
        tied: bool = False,
    ) -> None:
        self.call = call
        self.structure = structure = structure_of(call)
        self.rows, self.size = structure.sites[structure.presence].shape
        self.is_whole = held is None
        self.held = held = held or {}
        _check_held(structure, held)
        self._sampled = {name: site for name, site in structure.latent.items() if name not in held}

        self.centres, self.scales = self.starting_at(held)
        rng = np.random.default_rng(0)
        values = {
            name: (centre + np.fmin(self.scales[name], 1) * rng.normal(0, 0.5, centre.shape))
            for name, centre in self.centres.items()
        }
        values = jax.tree.map(lambda array: np.asarray(array, np.float32), values)
        self._evaluate = Lifted(self._evaluation, held, *self._example_z(), values)
        z, breaks = self._example_z()
        self._check_finite(self.at(z, breaks, self.centres))
        self.example = self.at(z, breaks, values)

        guesses: tuple[Any, ...] = ()
        if known is None:
            self.symmetries = probing.symmetries(self.at, structure, values)
            known = self.symmetries.sites
            guesses = self.symmetries.gauge, self.symmetries.offsets
        terms = [*self._sampled, *structure.observed]
        on_z = tuple(name for name in terms if structure.presence in structure.parents[name])
        target = Target(
            lambda arrays, *position: self._evaluate.apply(*arrays, *position),
            structure.presence,
            structure.breaks,
            {n: known.get(n, site)._replace(shape=site.shape) for n, site in self._sampled.items()},
            structure.observed,
            on_z,
            tuple(name for name in terms if structure.breaks in structure.parents[name]),
            {},
            self._elliptical(),
            tuple(n for n in self._sampled if n in structure.parents[structure.breaks]),
            *guesses,
        )
        axes = probing.row_axes(lambda Z: self.at(Z.T, breaks, values).terms, z.shape[::-1], on_z)
        self.target = dataclasses.replace(target, row_axes={} if tied else axes)

    def arrays(self, held: Values | None = None) -> Any:
        """What the target's ``evaluate`` takes first, with these values for the held sites."""
        return self._evaluate.constants, self.held if held is None else held

    def at(
        self, z: np.ndarray, breaks: np.ndarray, values: Values, held: Values | None = None
    ) -> Evaluation:
        """Run the program on the host, at Z as (features, rows) and unconstrained ``values``."""
        return self._evaluate(held or self.held, z, breaks, values)

    def starting_at(self, given: Values) -> tuple[Values, Values]:
        """The sampled sites' unconstrained values, and their priors' deviations.

        A site takes its constrained value from ``given``, or else from "start" in its ``infer``, or
        else its prior's mean.
        """

        def run(given: Values, z: Array, breaks: Array) -> tuple[Values, Values]:
            centres, scales = {}, {}

            def value_of(site: Message) -> Any:
                name = site["name"]
                if name not in self._sampled:
                    return self._fixed_value(site, given, z, breaks)
                transform = from_free(site["fn"])
                mean, scale = _moments(site["fn"], name in self.structure.real)
                centre = transform.inv(given.get(name, site["infer"].get("start", mean)))
                centres[name] = jnp.where(jnp.isfinite(centre), centre, 0).astype(jnp.float32)
                scales[name] = jnp.broadcast_to(scale, centre.shape).astype(jnp.float32)
                return transform(centres[name])

            self.call.trace(value_of)
            return centres, scales

        return Lifted(run, given, *self._example_z())(given, *self._example_z())

    def trace_at(
        self, held: Values, z: Array, breaks: Array, values: Values, key: Any = None
    ) -> dict[str, Message]:
        """The program's sites at one state. With a random ``key``, those left out are drawn.

        Each sampled site gains the key "log_jacobian".
        """

        def value_of(site: Message) -> Any:
            if site["name"] not in values:
                return self._fixed_value(site, held, z, breaks, drawn=key is not None)
            transform = from_free(site["fn"])
            value = transform(values[site["name"]])
            site["log_jacobian"] = transform.log_abs_det_jacobian(values[site["name"]], value)
            return value

        return self.call.trace(value_of, key)

    def _fixed_value(
        self, site: Message, held: Values, z: Array, breaks: Array, drawn: bool = False
    ) -> Any:
        """The value of Z, the breaks or a held site. Others get a stand-in, unless ``drawn``."""
        name, structure = site["name"], self.structure
        if site["type"] != "sample":
            return None
        fixed = {**held, structure.presence: z.T.astype(int), structure.breaks: breaks}
        if name in fixed or drawn:
            return fixed.get(name)
        return feasible_value(site["fn"])

    def _evaluation(self, held: Values, z: Array, breaks: Array, values: Values) -> Evaluation:
        """Run the program at one state, inside a JAX trace."""
        structure = self.structure
        trace = self.trace_at(held, z, breaks, values)
        names = *values, *structure.observed, structure.presence, structure.breaks
        terms = {name: term_of(trace[name]) for name in names}
        log_joint, log_likelihood = (
            sum((terms[name].sum() for name in part), jnp.float32(0))
            for part in (names, structure.observed)
        )
        for name in values:
            jacobian = jnp.asarray(trace[name]["log_jacobian"], jnp.float32)
            terms[name] += jacobian.sum(tuple(range(terms[name].ndim, jacobian.ndim)))
        normals = {}
        for name in self._elliptical():
            prior, shape = innermost(trace[name]["fn"]), values[name].shape
            mean, scale = (jnp.broadcast_to(a, shape) for a in (prior.loc, prior.scale))
            normals[name] = mean.astype(jnp.float32), scale.astype(jnp.float32)
        scales = jnp.broadcast_to(trace[structure.breaks]["fn"].mean, breaks.shape).astype(
            jnp.float32
        )
        shown = *values, structure.breaks, *structure.derived
        found = {name: jnp.asarray(trace[name]["value"]) for name in shown}
        return Evaluation(terms, found, normals, scales, log_joint, log_likelihood)

    def _elliptical(self) -> tuple[str, ...]:
        """The Gaussian sites that can share an ellipse, as none is a parent of another."""
        names: list[str] = []
        for name in reversed(self.structure.gaussian):
            is_parent = any(name in self.structure.parents[child] for child in names)
            is_on_breaks = self.structure.breaks in self.structure.parents[name]
            if name in self._sampled and not (is_parent or is_on_breaks):
                names.append(name)
        return tuple(names)

    def _example_z(self) -> tuple[np.ndarray, np.ndarray]:
        """A Z in which each row has one feature, and some breaks."""
        z = np.arange(self.size)[:, None] == np.arange(self.rows) % self.size
        return z, np.full(self.size, 0.3, np.float32)

    def _check_finite(self, found: Evaluation) -> None:
        """Refuse a program whose density is not finite at the start, by the first such site."""
        for name in self.structure.sites:
            if not np.isfinite(found.terms.get(name, 0)).all():
                raise InputError(
                    f"The log density of the site {name!r} is not finite where the chains start. "
                    "Check that its distribution allows any Z, and that only its obs has NaN."
                )


def _moments(prior: Any, is_real: bool) -> tuple[Array, Array]:
    """A typical value of a prior, or else NaN, and its deviation if it ``is_real``, or else 1."""

    def moment(name: str) -> Array:
        with contextlib.suppress(NotImplementedError), np.errstate(all="ignore"):
            return jnp.asarray(getattr(prior, name), float)
        return jnp.asarray(jnp.nan)

    # A Cauchy and its kin have no moments, but their parameters give their units.
    base, mean = innermost(prior), moment("mean")
    typical = getattr(base, "loc" if is_real else "scale", jnp.nan)
    mean = jnp.broadcast_to(jnp.where(jnp.isfinite(mean), mean, typical), prior.shape())
    if not is_real:
        return mean, jnp.ones(())
    variance = moment("variance")
    return mean, jnp.where(jnp.isfinite(variance), variance**0.5, getattr(base, "scale", 1.0))


def _check_held(structure: Structure, held: Values) -> None:
    """Refuse new data under which a site that all rows share is absent, or has another shape."""
    for name, value in held.items():
        shape = structure.sites[name].shape if name in structure.sites else None
        if shape != value.shape:
            raise InputError(
                f"The site {name!r} had shape {value.shape} in the fit, but "
                f"{f'has {shape}' if shape is not None else 'is absent'} for these rows. Give the "
                "same columns and settings as then. A site of the rows must lie in the plate 'row'."
            )
