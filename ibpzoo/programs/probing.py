"""Guessing a program's symmetries by trying it on random values.

No guess here bears on the exactness of the draws. They shape proposals, and how features are shown.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.inference.general.density import Evaluation, Gauge, Site, Values
from ibpzoo.inference.general.gauge import rescaled
from ibpzoo.programs.lifted import Lifted
from ibpzoo.programs.structure import Structure

PROBES = 8
"""How many random trials test whether a row's term depends on that row of Z alone."""

MOST_SIGNED = 6
"""Signs are tried in every combination of at most this many sites."""


class Symmetries(NamedTuple):
    """How a program's sites follow when its features are relabelled.

    Attributes:
        sites: the latent and deterministic sites, with every feature axis that was found.
        exchangeable: whether the features' order matters to nothing but their sticks.
        signed: the sites in which one feature's values may all change sign together.
        gauge: the sites that can trade their scale with no change in the likelihood, if any.
        offsets: for each site of the features that is added to an offset, that offset's site.
        adrift: the deterministic sites that change with the features' order, along no axis.
    """

    sites: dict[str, Site]
    exchangeable: bool
    signed: tuple[str, ...]
    gauge: Gauge | None
    offsets: dict[str, str]
    adrift: tuple[str, ...]


def row_axes(
    terms_at: Callable[[np.ndarray], Mapping[str, Any]],
    shape: tuple[int, ...],
    names: Iterable[str],
) -> dict[str, int]:
    """For each named site that seems to have a separate term for each row of Z, its axis over rows.

    The test mixes the rows of two random Zs, and sees whether the terms mix in the same way.

    Args:
        terms_at: gives each site's terms, for a Z of the ``shape`` (rows, features).
    """
    rng = np.random.default_rng(0)
    pairs = rng.random((2, PROBES, *shape)) < 0.5
    from_first = rng.random((PROBES, shape[0], 1)) < 0.5
    results = [terms_at(Z) for Z in np.concatenate([*pairs, np.where(from_first, *pairs)])]
    axes: dict[str, int] = {}
    for name in names:
        terms = np.stack([result[name] for result in results])
        for axis in np.flatnonzero(np.equal(terms.shape[1:], shape[0])).tolist():
            first, second, mixed = np.moveaxis(terms, axis + 1, 1).reshape(3, PROBES, shape[0], -1)
            if np.allclose(mixed, np.where(from_first, first, second), 1e-5, 1e-5, True):
                axes.setdefault(name, axis)
    return axes


def symmetries(
    at: Callable[[np.ndarray, np.ndarray, Values], Evaluation], structure: Structure, values: Values
) -> Symmetries:
    """Find the feature axes that a program did not declare, and any signs that it leaves open.

    Args:
        at: runs the program at Z, as (features, rows), the breaks and the other latent values.
        values: unconstrained values of the latent sites, which differ from feature to feature.
    """
    rows, size = structure.sites[structure.presence].shape
    z = np.random.default_rng(0).random((size, rows)) < 0.5
    log_sticks = -np.linspace(0.3, 2, size, dtype=np.float32)
    order = np.roll(np.arange(size), 1)
    breaks = -np.diff(log_sticks, prepend=np.float32(0))
    here = at(z, breaks, values)
    others = [name for name in here.terms if name != structure.breaks]

    def is_like(other: Evaluation, names: Iterable[str]) -> bool:
        old, new = ([np.sum(e.terms[n], dtype=float) for n in names] for e in (here, other))
        return np.allclose(old, new, 3e-6, 1e-3)

    def relabelled(latent: dict[str, Site]) -> Evaluation:
        moved = {name: site.reordered(values[name], order) for name, site in latent.items()}
        return at(z[order], -np.diff(log_sticks[order], prepend=np.float32(0)), moved)

    latent = structure.latent
    guessed = {name: _with_axes_of(size, site) for name, site in latent.items()}
    observed = structure.observed
    if not is_like(relabelled(latent), observed) and is_like(relabelled(guessed), observed):
        latent = guessed
    moved = relabelled(latent)

    signs = np.where(np.arange(size), 1, -1).astype(np.float32)
    real = [name for name in structure.real if latent[name].feature_axes][:MOST_SIGNED]
    subsets = (c for count in range(2, len(real) + 1) for c in itertools.combinations(real, count))
    signed: list[str] = []
    flipped = here
    for names in subsets:
        trial = at(z, breaks, values | {n: signed_by(latent[n], values[n], signs) for n in names})
        if is_like(trial, others):
            signed, flipped = list(names), trial
            break

    sites = {
        name: site._replace(shape=structure.sites[name].shape) for name, site in latent.items()
    }
    for name in structure.derived:
        value = np.asarray(here.values[name])
        guesses = _every_choice_of_axes(size, structure.sites[name])
        following = (s for s in guesses if _is_close(s.reordered(value, order), moved.values[name]))
        sites[name] = next(following, structure.sites[name])
        if sites[name].feature_axes and not _is_close(value, flipped.values[name]):
            signed.append(name)
    adrift = [
        name
        for name in structure.derived
        if not (sites[name].feature_axes or _is_close(here.values[name], moved.values[name]))
    ]

    def keeps_likelihood(gauge: Gauge) -> bool:
        log_factors = np.linspace(-0.3, 0.4, size, dtype=np.float32)
        scaled = Lifted(lambda given: rescaled(gauge, latent, given, z, log_factors)[0], values)
        return is_like(at(z, breaks, scaled(values)), observed)

    gauge = next(filter(keeps_likelihood, _gauges(structure, latent)), None)

    def is_offset(site: str, name: str, offset: str) -> bool:
        """Whether a site's density stays, if the offset takes in a feature's complement."""
        first = values[name].take(0, latent[name].feature_axes[0]).reshape(values[offset].shape)
        new = {name: signed_by(latent[name], values[name], signs), offset: values[offset] + first}
        return is_like(at(z ^ (signs < 0)[:, None], breaks, values | new), [site])

    offsets = {trio[1]: trio[2] for trio in _sums(structure, latent) if is_offset(*trio)}
    return Symmetries(sites, is_like(moved, others), tuple(signed), gauge, offsets, tuple(adrift))


def _sums(structure: Structure, latent: dict[str, Site]) -> Iterator[tuple[str, str, str]]:
    """Yield each observed site, with a site of the features and one that might be its offset."""
    for observed in structure.observed:
        parents = structure.parents[observed]
        names = [n for n in structure.real if n in parents and latent[n].row_axis is None]
        for name, offset in itertools.permutations(names, 2):
            site, other = latent[name], latent[offset]
            if len(site.feature_axes) == 1 and not other.feature_axes:
                size = site.shape[site.feature_axes[0]]
                if math.prod(site.shape) == size * math.prod(other.shape):
                    yield observed, name, offset


def _gauges(structure: Structure, latent: dict[str, Site]) -> Iterator[Gauge]:
    """Yield each way in which a site of amplitudes might trade its scale with others."""
    names = [n for n in (*structure.real, *structure.positive) if len(latent[n].feature_axes) == 1]
    shared = [name for name in names if latent[name].row_axis is None][:MOST_SIGNED]
    for amplitude in names:
        if latent[amplitude].row_axis is not None and len(latent[amplitude].shape) == 2:
            for count in range(1, len(shared) + 1):
                for partners in itertools.combinations(shared, count):
                    positive = tuple(n for n in (amplitude, *partners) if n in structure.positive)
                    yield Gauge(amplitude, partners, positive)


def signed_by(site: Site, array: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """One of a site's arrays, with each feature's values multiplied by its sign."""
    for axis in site.feature_axes:
        array = array * site.along(signs, axis)
    return array


def _is_close(first: Any, second: Any) -> bool:
    """Whether two values of a site differ only by rounding."""
    return np.allclose(first, second, 1e-3, 1e-4, equal_nan=True)


def _every_choice_of_axes(size: int, site: Site) -> Iterator[Site]:
    """Yield a site with each set of its axes of this size as its feature axes, the fewest first."""
    axes = _with_axes_of(size, site).feature_axes
    for count in range(len(axes) + 1):
        for chosen in itertools.combinations(axes, count):
            yield site._replace(feature_axes=chosen)


def _with_axes_of(size: int, site: Site) -> Site:
    """A site that has no feature axes, with each axis of this size taken for one."""
    axes = (axis for axis, length in enumerate(site.shape) if length == size)
    return site._replace(feature_axes=site.feature_axes or tuple(set(axes) - {site.row_axis}))
