"""What a user's program is made of: its sites, their axes, and which depend on which."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import biject_to
from numpyro.ops.provenance import eval_provenance

from ibpzoo.inference.general.density import Site, Values
from ibpzoo.models.common.site_recorder import SiteRecorder, listening
from ibpzoo.models.sites.features import BREAKS, PRESENCE
from ibpzoo.programs.call import Call, Message
from ibpzoo.programs.terms import (
    check_observed,
    feasible_value,
    hidden_cells,
    innermost,
    is_concrete,
    is_masked,
    term_of,
)
from ibpzoo.system.errors import InputError

ROW_PLATES = "row", "rows", "items"
"""The names of a plate over the rows. The first is for users, and the others are our models'."""

POSITIVE = dist.constraints.positive, dist.constraints.nonnegative
"""The supports whose unconstrained values are logarithms."""

RESERVED = "chain", "draw", "row", "column", "feature", "n_active", "log_joint", "log_likelihood"
"""Names that results use themselves, and so that no site may have."""


class Structure(NamedTuple):
    """The sites of a program on some data.

    Attributes:
        presence, breaks: the names of Z's site, and of the site of the sticks' breaks.
        sites: every site's shape and declared axes, in the program's order.
        latent: the other sites that must be sampled, with their unconstrained shapes.
        observed: the observed sites and factors.
        derived: the deterministic sites that follow from those above.
        parents: for each site, the latent sites that it depends on.
        gaussian: the latent sites with a normal prior that is neither scaled nor masked.
        real: the latent sites that may take any real values.
        positive: those that may take any positive values, and so are held as logarithms.
        data_site: the observed site whose value is X itself, if there is one.
        built_in: the record of the call of any ibpzoo model that the program runs.
    """

    presence: str
    breaks: str
    sites: dict[str, Site]
    latent: dict[str, Site]
    observed: tuple[str, ...]
    derived: tuple[str, ...]
    parents: dict[str, frozenset[str]]
    gaussian: tuple[str, ...]
    real: tuple[str, ...]
    positive: tuple[str, ...]
    data_site: str | None
    built_in: SiteRecorder | None


def structure_of(call: Call) -> Structure:
    """Trace a program, and refuse by name any site that the general engine cannot sample.

    An unobserved site that no other depends on is left out, if it is discrete or has a row axis. It
    does not bear on the posterior, and ``predict`` draws it.
    """
    trace, recorders = _example_trace(call)
    presence = _marked(trace, PRESENCE, call)
    breaks = _marked(trace, BREAKS, call)
    rows, size = trace[presence]["fn"].shape()
    ours = {site["name"] for recorder in recorders for site in recorder.after.values()}
    others = {size, *(np.shape(call.args[0])[1:] if call.args else ())}
    sites = {
        name: _axes(site, rows, size, name in ours, rows not in others)
        for name, site in trace.items()
    }
    observed = tuple(name for name, site in trace.items() if site.get("is_observed"))
    if not observed:
        raise InputError(f"{call.name} needs data: no site of it is observed. Give a site its obs.")
    free = [name for name, site in trace.items() if "example" in site]
    parents = _parents(call, trace, free)
    needed = set().union(*(parents[name] for name in trace if trace[name]["type"] == "sample"))

    latent = {}
    for name in free:
        support = trace[name]["fn"].support
        is_predicted = name not in needed and (
            support.is_discrete or sites[name].row_axis is not None
        )
        if name in (presence, breaks) or is_predicted:
            continue
        if support.is_discrete:
            raise InputError(discrete_refusal(name, name in ours))
        latent[name] = sites[name]._replace(
            shape=biject_to(support).inverse_shape(sites[name].shape)
        )
    known = {*latent, presence, breaks}
    deterministic = (name for name, site in trace.items() if site["type"] == "deterministic")
    priors = {name: innermost(trace[name]["fn"]) for name in latent}
    return Structure(
        presence,
        breaks,
        sites,
        latent,
        tuple(name for name in observed if name not in free and trace[name]["type"] == "sample"),
        tuple(name for name in deterministic if parents[name] <= known),
        parents,
        tuple(name for name in latent if _is_plain_normal(trace[name])),
        tuple(name for name in latent if priors[name].support == dist.constraints.real),
        tuple(name for name in latent if priors[name].support in POSITIVE),
        next((name for name in observed if _is_data(trace[name], call)), None),
        recorders[0] if recorders else None,
    )


def _example_trace(call: Call) -> tuple[dict[str, Message], list[SiteRecorder]]:
    """Run a program with no numbers, and return its sites, and the calls of any ibpzoo models.

    Each site that had no value gains the key "example", with its shape and type.
    """
    trace: dict[str, Message] = {}
    recorders: list[SiteRecorder] = []

    def run(unknown: jax.Array) -> None:
        def example(site: Message) -> Any:
            if site["type"] == "plate" and site["args"][1] in (None, site["args"][0]):
                return None
            if site["type"] != "sample":
                raise InputError(
                    f"The site {site['name']!r} is a {site['type']} that is optimised or "
                    "subsampled, so it has no posterior. Give it a prior with numpyro.sample, or a "
                    "fixed value."
                )
            value = feasible_value(site["fn"])
            value = jnp.where(unknown, value, value)  # traced, so that nothing is computed from it
            site["example"] = jax.ShapeDtypeStruct(value.shape, value.dtype)
            return value

        with listening(recorders.append):
            found = call.trace(example)
        trace.update({n: s for n, s in found.items() if s["type"] in ("sample", "deterministic")})
        for name, site in trace.items():
            if name in RESERVED:
                raise InputError(
                    f"The results need the name {name!r} themselves. Rename that site."
                )
            if site["type"] == "sample" and "example" not in site:
                site["is_observed"] = True  # a handler has fixed it
                check_observed(site)

    jax.eval_shape(run, True)
    return trace, recorders


def _marked(trace: dict[str, Message], mark: dict[str, str], call: Call) -> str:
    """The name of the one free site that has an ``infer`` mark, which is Z's or the breaks'."""
    names = [name for name, site in trace.items() if mark.items() <= site.get("infer", {}).items()]
    if not names:
        for name, site in trace.items():
            if "example" in site and site["fn"].support.is_discrete:
                raise InputError(discrete_refusal(name, False))
        raise InputError(
            f"{call.name} has no features to find. Call ibp.buffet in it, or a model such as "
            "ibp.IBP()."
        )
    if len(names) > 1:
        raise InputError(
            f"The sites {names[0]!r} and {names[1]!r} belong to two buffets, and a model may have "
            "only one. Let both parts of the data use the same Z."
        )
    site = trace[names[0]]
    if "example" not in site or len(site["fn"].shape()) != (2 if mark is PRESENCE else 1):
        raise InputError(
            f"The site {names[0]!r} is conditioned or lies in a plate of yours, so it cannot be "
            "sampled. Call the buffet or the ibpzoo model outside those."
        )
    return names[0]


def discrete_refusal(name: str, is_ours: bool) -> str:
    """The message that refuses a discrete latent site, which may be one of an ibpzoo model's."""
    if is_ours:
        return (
            f"The site {name!r} is discrete, and only its own model's kernels can sample it. Those "
            "run under MCMC(ibp.Kernel(model)), if that model's data and priors are constants, no "
            "handler changes it, and your own sites depend on nothing of it but Z."
        )
    return (
        f"Your site {name!r} is discrete and not observed, so it cannot be sampled. Observe it, "
        "sum it out, or make it with ibp.buffet. For outcomes that are missing, use NaN."
    )


def _axes(site: Message, rows: int, size: int, is_ours: bool, is_plain: bool) -> Site:
    """A site's shape, with the row and feature axes that its plates and ``infer`` declare.

    Args:
        rows, size: Z's shape.
        is_ours: whether the site is an ibpzoo model's, whose plates have names of their own.
        is_plain: whether no other size equals ``rows``, so that such an axis must be the rows'.
    """
    name, shape = site["name"], tuple(jnp.shape(site["value"]))
    row_axis = 0 if is_plain and shape[:1] == (rows,) else None
    if site["type"] == "deterministic":  # its plates do not say which axes are theirs
        return Site(shape, 0 if shape[:1] == (rows,) and rows != size else row_axis)
    feature_axes = set(site["infer"].get("feature_axes", ()))
    for frame in site["cond_indep_stack"]:
        plate = frame.name.rpartition("/")[2]
        axis = len(shape) - site["fn"].event_dim + frame.dim
        if plate in ROW_PLATES and frame.size == rows and axis >= 0:
            row_axis = axis
        elif plate == "feature" or (is_ours and plate == "columns"):
            feature_axes.add(axis)
        elif is_ours and "_axis_" in plate:
            feature_axes.add(0)
    if any(not 0 <= axis < len(shape) or shape[axis] != size for axis in feature_axes):
        raise InputError(
            f"The site {name!r} has shape {shape}, so its plate 'feature' or its feature_axes do "
            f"not match Z's {size} features. Give them that size, or give the plate another name."
        )
    return Site(shape, row_axis, tuple(sorted(feature_axes)))


def _parents(call: Call, trace: dict[str, Message], free: list[str]) -> dict[str, frozenset[str]]:
    """For each site, the other ``free`` sites that its term or its value depends on."""

    def outputs(**values: Any) -> Values:
        found = call.trace(lambda site: values.get(site["name"]))
        return {
            name: term_of(site) if site["type"] == "sample" else jnp.asarray(site["value"])
            for name, site in found.items()
            if name in trace
        }

    sources = eval_provenance(outputs, **{name: trace[name]["example"] for name in free})
    return {name: frozenset(names - {name}) for name, names in sources.items()}


def _is_plain_normal(site: Message) -> bool:
    """Whether a site's term is exactly a normal's log density."""
    is_normal = type(innermost(site["fn"])) is dist.Normal
    return is_normal and site["scale"] is None and not is_masked(site["fn"])


def _is_data(site: Message, call: Call) -> bool:
    """Whether an observed site holds the call's X as it is, but for what is missing."""
    X = call.args[0] if call.args else None
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and is_concrete(site["value"])):
        return False
    if np.shape(site["value"]) != X.shape:
        return False
    with jax.ensure_compile_time_eval():
        hidden = hidden_cells(site)
    is_same = np.isclose(np.asarray(site["value"], float), X)
    return is_concrete(hidden) and bool((is_same | np.asarray(hidden)).all())
