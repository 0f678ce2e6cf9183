"""One chain's search for a film's sprites, and for where they lie."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.films.placings import Peeled, Placings, peeled, placings_of
from ibpzoo.discovery.films.pruning import MOST_PARTS, SPECK, needed
from ibpzoo.discovery.films.sprites import MISMATCH, Sprite, batches_of_sprites

MOST_BATCHES = 12
"""The most batches of new sprites that are tried."""

RETRIES = 16
"""How many times a frame in which something is hidden is explained again, at random."""

SHAKE = 0.6
"""A retry lowers each placing's claim by up to this share."""

POOR = 0.5
"""If less than this share of the foreground is explained, the noise may have been underrated."""

WIDENINGS = 3, 9
"""The factors by which the noise is then raised, as for a film that was compressed."""


class Scenes(NamedTuple):
    """A film as sprites on its background.

    Attributes:
        film: the frames, with the background and the noise that the search assumed.
        sprites: the commonest first.
        kinds, corners: each placing's sprite, and its (frame, top, left), from front to back.
        gains: how many pixels of the foreground each placing explains.
        explained: the share of the foreground that they explain.
    """

    film: Film
    sprites: list[Sprite]
    kinds: np.ndarray
    corners: np.ndarray
    gains: np.ndarray
    explained: float


def searched(film: Film, largest: tuple[int, int], most: int, rng: np.random.Generator) -> Scenes:
    """Find up to ``most`` sprites that recur in a film, none higher or wider than ``largest``."""
    best = _searched(film, largest, most, rng)
    for factor in WIDENINGS:
        if best.explained < POOR:
            widened = film.replace(noise=factor * film.noise, is_noisy=True)
            other = _searched(widened, largest, most, rng)
            best = other if other.sprites and other.explained > best.explained else best
    return best


def _searched(film: Film, largest: tuple[int, int], most: int, rng: np.random.Generator) -> Scenes:
    """The search of ``searched``, at the noise level that ``film`` has."""
    sprites: list[Sprite] = []
    parts: list[Placings] = []
    unexplained = film.foreground
    tried: set[bytes] = set()
    for _ in range(MOST_BATCHES):
        batches = batches_of_sprites(film, unexplained, largest, rng)
        untried = ([new for new in batch if _name_of(film, new) not in tried] for batch in batches)
        batch = next(filter(None, untried), [])[: most - len(sprites)]
        if not batch:
            break
        tried.update(_name_of(film, sprite) for sprite in batch)
        sprites += batch
        parts += [placings_of(film, sprite, rng) for sprite in batch]
        kept = needed(film, sprites, Placings.joined(film, parts))
        sprites, parts = [sprites[k] for k in kept], [parts[k] for k in kept]
        unexplained = _unexplained(film, Placings.joined(film, parts))

    placings = Placings.joined(film, parts)
    chosen, gains, _ = _best_of_retries(film, placings, rng)
    share = gains.sum() / len(film.pixels) if len(film.pixels) else 1.0
    return Scenes(
        film, sprites, placings.kinds[chosen], placings.corners[chosen], gains, float(share)
    )


def _name_of(film: Film, sprite: Sprite) -> bytes:
    """Bytes by which a sprite is known if it is offered again."""
    rough = np.round(sprite.look[sprite.mask].mean(0) / film.noise / 4)
    return sprite.mask.tobytes() + bytes([sprite.mask.shape[0] % 256]) + rough.tobytes()


def _unexplained(film: Film, placings: Placings) -> np.ndarray:
    """(frames, height, width): the patches that the sprites leave open, or only match in specks.

    A patch is taken whole, so that no sprite is ever made of what another has left of an object.
    """
    chosen, gains, _ = peeled(film, placings, is_final=film.is_noisy)
    shown = placings.shown[chosen]
    sizes = np.bincount(film.patches)
    covered = np.bincount(film.patches[np.unique(shown.indices)], minlength=len(sizes))
    specks = np.bincount(film.patches[shown.indices[shown.indptr[:-1]]], gains < SPECK, len(sizes))
    is_open = (covered < (1 - MISMATCH) * sizes) | (specks > MOST_PARTS)
    unexplained = np.zeros_like(film.foreground)
    unexplained.flat[film.pixels] = is_open[film.patches]
    return unexplained


def _best_of_retries(film: Film, placings: Placings, rng: np.random.Generator) -> Peeled:
    """Explain the frames, and try again where objects overlap, as the largest may not be in front.

    Each frame keeps what explains most, with the fewest faults and then the fewest placings.
    """
    frames = placings.corners[:, 0]
    sizes = np.diff(placings.shown.indptr) + np.diff(placings.hidden.indptr)
    areas = np.bincount(film.pixels // film.foreground[0].size, minlength=len(film.x))

    def by_frame(explanation: Peeled, values: np.ndarray) -> np.ndarray:
        return np.bincount(frames[explanation.chosen], values, len(film.x))

    best = peeled(film, placings, is_final=True)
    for _ in range(RETRIES):
        is_doubtful = by_frame(best, sizes[best.chosen] - best.gains) > 0
        is_doubtful |= by_frame(best, best.gains) < areas
        among = np.flatnonzero(is_doubtful[frames])
        trial = peeled(film, placings.only(among), 1 - SHAKE * rng.random(len(among)), True)
        trial = trial._replace(chosen=among[trial.chosen])
        old, new = (by_frame(some, some.gains - some.faults - 0.5) for some in (best, trial))
        is_better = is_doubtful & (new > old)
        is_kept = np.r_[~is_better[frames[best.chosen]], is_better[frames[trial.chosen]]]
        best = Peeled(*(np.concatenate(pair)[is_kept] for pair in zip(best, trial, strict=True)))
    return best
