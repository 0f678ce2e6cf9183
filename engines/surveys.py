"""From a first search of a recording or a film to the model that suits it."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
from jax.sharding import Mesh

from ibpzoo.discovery.films import survey as films
from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.recordings import survey as recordings
from ibpzoo.discovery.recordings.events import Rules
from ibpzoo.discovery.recordings.noise import STRETCH
from ibpzoo.models.common.autoregression import Autoregression, by_channel, without_dropouts
from ibpzoo.models.common.hyperpriors import Floored
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.transforming import Transforming
from ibpzoo.system.errors import InputError

SHORTEST = 256
"""A signal with fewer samples, and no ``feature_shape``, has features as long as itself."""

LEAST_FRAMES = 4
"""A signal is a recording if it is at least this many times as long as its ``feature_shape``."""

LEAST_SAMPLES = 1024
"""Its noise is modelled if all the rows together have this many samples."""

SMALLEST = 8
"""An image with a shorter side, and no ``feature_shape``, has features as large as itself."""


def for_recordings(
    model: Transforming, X: np.ndarray, is_new: bool, mesh: Mesh | None
) -> Transforming:
    """The model with its noise, frame, edges, spacing and amplitudes chosen, if X holds recordings.

    Args:
        model: one with repeats of features that add up, and a likelihood.
        X: the training data, with NaN for what is missing.
        is_new: whether the user gave it as plain samples, which leaves the amplitudes open even if
            the frame is not.
        mesh: the devices that share the rows, or None if one has them all.
    """
    if model.autoregression or not (X.ndim == 2 or (X.ndim == 4 and X.shape[1] == 1)):
        return model
    length = by_channel(X).shape[2]
    frame = model.feature_shape and math.prod(model.layout(X.shape[1:]).feature[:2])
    has_own_noise = _has_own_noise(model, X.shape[1:]) and len(X) * length >= LEAST_SAMPLES
    if length < (LEAST_FRAMES * frame if frame else SHORTEST) or (frame and not has_own_noise):
        return model
    if _is_shared(model, mesh):
        return model
    rows = by_channel(without_dropouts(X) if has_own_noise else X)
    rules = Rules(amplitudes=model.amplitudes or "positive")
    found = recordings.survey(rows, frame or None, model.spacing, rules)

    chosen = model.replace(feature_shape=model.feature_shape or found.frame, spacing=found.spacing)
    is_open = model.amplitudes is None and (is_new or not frame)
    if is_open and found.has_amplitudes and isinstance(model.likelihood, LinearGaussian):
        chosen = chosen.replace(amplitudes="positive")
    if not has_own_noise:
        return _clipped(chosen)
    noise = Autoregression(-found.filters[:, 1:], found.errors, STRETCH * (not found.is_steady))
    # Where each stretch has a level of its own, the scale that they share is not needed twice.
    scale = noise.scale if noise.stretch else Floored(noise.scale / 2, noise.scale / 2)
    likelihood = model.resolved_likelihood.replace(noise=scale, feature_scale=noise.scale)
    return _clipped(chosen).replace(autoregression=noise, likelihood=likelihood)


def for_film(model: Transforming, X: np.ndarray, mesh: Mesh | None) -> Transforming:
    """The model of opaque features with its frame, edges, overhang and repeats chosen.

    Args:
        X: the training data, with NaN for what is missing.
        mesh: the devices that share the rows, or None if one has them all.
    """
    if X.ndim < 3 or min(X.shape[1:3]) < SMALLEST or not model.moves or _is_shared(model, mesh):
        return model
    item = X.shape[1:]
    frame = model.feature_shape and model.layout(item).feature[:2]
    if frame and (any(model.overhang) or not only_shifts(model, item)):
        return model
    found = films.survey(film_of(model, X, np.zeros(1)), (frame[0], frame[1]) if frame else None)
    if not frame:
        # A pose that turns an object needs as much room down as across.
        side = min(max(found.frame), *item[:2])
        shape = found.frame if model.reach(item)[0] == 1 else (side, side)
        repeats = found.repeats if model.repeats is None else model.repeats
        model = model.replace(feature_shape=shape, repeats=repeats)
    model = _clipped(model)
    return (
        model.replace(overhang=found.overhang)
        if only_shifts(model, item) and model.clips
        else model
    )


def film_of(model: Transforming, X: np.ndarray, zero: np.ndarray) -> Film:
    """Some images as a ``Film``. ``zero`` is their background if the model has none of its own."""
    x = X.reshape(*X.shape[:3], -1).astype(np.float32, copy=False)
    is_learned = model.resolved_likelihood.has_offset
    return Film.of(x, None if is_learned else np.broadcast_to(zero, x.shape[1:]))


def only_shifts(model: Transforming, item: tuple[int, ...]) -> bool:
    """Whether a model's features move freely over rows of shape ``item``, and do nothing else."""
    transforms, *others = model.sets()[0]
    is_free = model.reach(item) == (1, math.prod(item[:2])) and not transforms.keeps_inside
    return is_free and not others and transforms.poses(item, item[:2]) == [()]


def _has_own_noise(model: Transforming, item: tuple[int, ...]) -> bool:
    """Whether the model leaves its scales to the data, and is one that can be whitened."""
    likelihood = model.likelihood
    is_plain = isinstance(likelihood, LinearGaussian) and likelihood.noise is None
    is_plain = is_plain and cast(LinearGaussian, likelihood).feature_scale is None
    return is_plain and not model.heavy_tails and only_shifts(model, item)


def _clipped(model: Transforming) -> Transforming:
    """The model with clipped edges, unless the user has asked for features to stay inside."""
    keeps_inside = any(transforms.keeps_inside for transforms in model.sets()[0])
    return model if keeps_inside or model.clips else model.with_clipped_edges()


def _is_shared(model: Transforming, mesh: Mesh | None) -> bool:
    """Whether several processes share the rows, so that none can search them all.

    Such a fit is refused unless its frame is given.
    """
    if mesh is None or not mesh.is_multi_process:
        return False
    if model.feature_shape is None:
        raise InputError(
            "Several processes cannot find a frame together. Give the model a feature_shape, such "
            "as that of a fit of some of the rows in one process."
        )
    return True
