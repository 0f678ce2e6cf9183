"""The model for images and short signals whose parts move: once or repeated, adding or hiding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ibpzoo.choosing.choice import Choice
from ibpzoo.choosing.patches import Motion, motion_in
from ibpzoo.choosing.tables import kinds_in
from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.films.search import Scenes, searched
from ibpzoo.discovery.films.survey import LARGEST, SPARE
from ibpzoo.models.likelihoods.likelihood import Likelihood
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.likelihoods.opaque import Opaque
from ibpzoo.models.likelihoods.poisson import Poisson
from ibpzoo.models.transformed_ibp import TransformedIBP
from ibpzoo.models.transforms.sets import Translations

LEAD, RATIO = 0.05, 1.5
"""Parts move if matches from anywhere explain this much more of the variance than those in place,
and this many times as much."""

LOOSE = 0.4, 0.85
"""If both shares lie within these, grey shapes are aligned and only deform, as in handwriting."""

MOST_FOREGROUND = 1 / 3
"""Whole objects are not sought if more than this share of the pixels differ from the background."""

RECURRENT = 0.5
"""Parts repeat if a patch's own image matches it at least this often, against another image."""

VARIED = 0.12
"""Parts have amplitudes if the log of their strength has a larger standard deviation."""

MOST_FRAMES, MOST_VALUES, MOST_SPRITES = 1000, 2**20, 24
"""The search for whole objects is limited to this many images, values and sprites."""

LEAST_AREA = 6
"""A smaller sprite could be part of anything, so it is no evidence of objects."""

WHOLE, WHOLE_IN_COLOUR = 0.96, 0.6
"""Opaque objects must explain this share of the images' variance, or less of it in colour."""

TEXTURED = 1.5
"""A background has a texture if it varies by this many times the noise."""

MANY_PLACES = 64
"""Objects that are seen at more places than this in all could not each be a fixed feature."""

REPEATED = 0.1
"""Objects repeat if this share of their placings is not the first of its kind in an image."""

LARGE_ITEM = 40
"""An item with a longer side is searched with a frame, which is much quicker."""

POISSON = 0.6, 1.6
"""Two Poisson pixels' squared difference over their sum has a trimmed mean within these bounds."""


class Objects(NamedTuple):
    """What a search for whole objects on a background found.

    Attributes:
        explained: the share of the images' variance, beyond noise, that drawing them explains.
        places: how many different pairs of an object and a position there are.
        repeats: whether images often show one object twice.
        extent: the height and width that hold each common object.
    """

    explained: float = 0.0
    places: int = 0
    repeats: bool = False
    extent: tuple[int, ...] = ()


def for_moving(values: np.ndarray) -> Choice | None:
    """Choose for checked images or signals, or return None if their parts stay in place."""
    is_signal = values.ndim == 2 or (values.ndim == 4 and values.shape[1] == 1)
    images = values[:, None, :, None] if values.ndim == 2 else values.reshape(*values.shape[:3], -1)
    is_binary, is_whole = kinds_in(values)
    is_poisson = is_whole and not is_binary and _is_poisson(images)
    # Features multiply a Poisson's rate, so they add in its logarithm.
    motion = motion_in(np.log1p(images[:MOST_FRAMES]) if is_poisson else images)
    lead = motion.anywhere - motion.in_place
    if lead <= 0:
        return None
    is_loose = not is_binary and LOOSE[0] < motion.in_place and motion.anywhere < LOOSE[1]
    moves = lead > LEAD and motion.anywhere > RATIO * motion.in_place and not is_loose
    why = (
        f"parts move, as patches from anywhere explained {motion.anywhere:.0%} of held-out pixels "
        f"and those in place {motion.in_place:.0%}"
    )
    is_colour = images.shape[3] > 1 and not is_signal
    film = None if is_signal else _film_of(images, is_binary)
    hiding = f"{why}, and they hide what is behind them"
    if film and is_colour and not film.is_noisy and not is_binary and lead > LEAD:
        return Choice(TransformedIBP(Opaque()), hiding)
    if film and moves and not is_binary:
        hides = _hides_texture(film)
        if hides:
            return Choice(TransformedIBP(Opaque()), hiding)
        film = film if hides is None else None

    objects = _objects_in(film) if film and (moves or not film.is_noisy) else Objects()
    are_whole = objects.explained > (WHOLE_IN_COLOUR if is_colour and moves else WHOLE)
    if not moves:
        if not (are_whole and objects.places > MANY_PLACES):
            return None
        why = "a few whole objects at many places make up the images"
    if are_whole and not is_binary:
        return Choice(TransformedIBP(Opaque()), hiding if moves else why)

    likelihood: Likelihood = NoisyOr() if is_binary else LinearGaussian()
    if is_poisson:
        likelihood = Poisson()
    return _adding(likelihood, values.shape[1:], motion, objects if are_whole else Objects(), why)


def _adding(
    likelihood: Likelihood, item: tuple[int, ...], motion: Motion, objects: Objects, why: str
) -> Choice:
    """Choose the repeats, amplitudes and frame of moving parts that do not hide each other.

    ``item`` is the shape of one row, and ``why`` says why its parts are taken to move.
    """
    repeats = motion.recurrence > RECURRENT or objects.repeats
    # With repeats, amplitudes cost little, and are too hard to rule out among overlaps.
    is_graded = isinstance(likelihood, LinearGaussian) and (repeats or motion.size_spread > VARIED)
    extent = np.array(objects.extent or motion.extent)[-len(item[:2]) :]
    frame = np.minimum(
        np.maximum(extent + SPARE, (1.5 if len(item) == 1 else 1.25) * extent).astype(int), item[:2]
    )
    arguments: dict[str, Any] = {}
    if repeats or is_graded:
        arguments = {"transforms": Translations(edges="clip"), "repeats": repeats or None}
        arguments["amplitudes"] = "positive" if is_graded else None
    if isinstance(likelihood, Poisson) and not arguments:
        # Its search goes astray in spare pixels, where one bright overlap can pass for a part.
        arguments["feature_shape"] = tuple(np.minimum(extent.max(), item[:2]).tolist())
    elif arguments or max(item[:2]) > max(LARGE_ITEM, 3 * frame.max()):
        arguments["feature_shape"] = tuple(frame.tolist())
    why += ", and one may occur several times in a row" * repeats
    return Choice(TransformedIBP(likelihood, **arguments), why)


def _film_of(images: np.ndarray, is_binary: bool) -> Film | None:
    """Some of the images with their background, or None if they are too few or too small."""
    most = min(MOST_FRAMES, max(MOST_VALUES // images[0].size, 8))
    if len(images) < 8 or min(images.shape[1:3]) < 8:
        return None
    frames = images[:: -(-len(images) // most)].astype(np.float32)
    frames /= np.fmax(np.fmax.reduce(np.abs(frames), None), 1e-30)
    paper = np.full(frames.shape[1:], np.nanmean(frames) > 0.5, np.float32)
    return Film.of(frames, paper if is_binary else None)


def _hides_texture(film: Film) -> bool | None:
    """Whether a background's texture is gone where there are objects, or None if it has none."""
    texture = film.background - film.background.mean((0, 1))
    if texture.std() < TEXTURED * film.noise or not len(film.pixels):
        return None
    behind = texture.reshape(-1, texture.shape[2])[film.pixels % film.foreground[0].size]
    behind = behind - behind.mean(0)
    if behind.std() < TEXTURED * film.noise:
        return None
    # The slope of the objects' values on the background is 1 if they add, and 0 if they hide it.
    return bool(np.nansum(behind * film.colours) < (behind**2).sum() / 2)


def _objects_in(film: Film) -> Objects:
    """Search a film for whole objects, and say how well they account for it."""
    if film.foreground.mean() > MOST_FOREGROUND:
        return Objects()
    scenes = searched(film, (LARGEST, LARGEST), MOST_SPRITES, np.random.default_rng(0))
    areas = np.array([sprite.mask.sum() for sprite in scenes.sprites], int)[scenes.kinds]
    chosen = areas >= LEAST_AREA
    kinds, corners = scenes.kinds[chosen], scenes.corners[chosen]
    # Objects that are mostly hidden could paint any image.
    if 2 * scenes.gains[chosen].sum() <= areas[chosen].sum():
        return Objects()
    noise = film.noise**2 * film.is_noisy
    drawn = _drawn(scenes._replace(kinds=kinds, corners=corners))
    left, whole = (np.nanmean((film.x - guess) ** 2) - noise for guess in (drawn, film.background))
    common = np.flatnonzero(np.bincount(kinds) > 0.02 * len(kinds))
    return Objects(
        float(1 - left / whole) if whole > noise / 10 else 0.0,
        len(np.unique(np.c_[kinds, corners[:, 1:]], axis=0)),
        len(np.unique(np.c_[kinds, corners[:, 0]], axis=0)) < (1 - REPEATED) * len(kinds),
        tuple(np.max([scenes.sprites[k].mask.shape for k in common], 0).tolist()),
    )


def _drawn(scenes: Scenes) -> np.ndarray:
    """The frames as some sprites on their background would show them."""
    film = scenes.film
    frames = np.tile(film.background, (len(film.x), 1, 1, 1))
    for kind, (frame, top, left) in zip(scenes.kinds[::-1], scenes.corners[::-1], strict=True):
        mask, look = scenes.sprites[kind]
        pixels = np.argwhere(mask) + np.array([top, left])
        is_inside = ((pixels >= 0) & (pixels < frames.shape[1:3])).all(1)
        frames[frame, *pixels[is_inside].T] = look[mask][is_inside]
    return frames


def _is_poisson(images: np.ndarray) -> bool:
    """Whether the noise in whole numbers grows with their size as a Poisson's does."""
    pixels = images.reshape(len(images), -1) if len(images) >= 8 else images.reshape(-1, 1)
    pixels = pixels[: max(2**20 // pixels.shape[1], 2)]
    first, second = pixels[:-1], pixels[1:]
    counts = first + second > 0
    ratios = (first - second)[counts] ** 2 / (first + second)[counts]
    return bool(len(ratios) and POISSON[0] < ratios.clip(max=4).mean() < POISSON[1])
