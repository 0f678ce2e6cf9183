"""The pilots for parts that move: hidden pixels are guessed from the patches most like their own.

If parts stay in place, the best matches are at the same place in other images. If they move,
matches from anywhere do better. If they repeat, a patch's own image matches as well as another.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

MOST_IMAGES = 48
"""Hidden pixels are guessed from so few images that a moving part seldom recurs in one place."""

MOST_PIXELS = 2**19
"""Larger images are fewer, or are cropped, to about this many pixels in all."""

QUERIES, MOST_CANDIDATES = 256, 2**14
"""How many patches are guessed, and the most that they are compared with."""

BUSY = 0.3
"""Candidates are centred on this share of the pixels, which differ most from the background."""

HIDDEN = 0.25
"""The share of a query's pixels that is hidden."""

NEAREST = 3
"""A guess is the mean of this many matches."""

SIDES, SIGNAL_SIDES = (5, 13), (11, 51)
"""The least and the greatest side of a patch, in an image and in a signal."""

CLOSE = 0.2
"""A match counts as the same part if it is closer than all but this share of other images' best."""

CLEAR = 0.8
"""A match with a lower cosine is too cluttered for its strength to be read."""

MEMBERS = 12
"""A part's extent is read from what this many of its closest matches share."""


class Motion(NamedTuple):
    """What matching patches says of some images' parts.

    Attributes:
        in_place, anywhere: the share of the hidden pixels' variance that is explained by matches
            at the same place in other images, and by matches from any place.
        recurrence: how often a patch's own image matches it elsewhere, against another image.
        size_spread: the standard deviation of the log strength of close matches, beyond noise.
        extent: a height and width that hold nearly every part.
    """

    in_place: float
    anywhere: float
    recurrence: float
    size_spread: float
    extent: tuple[int, int]


class _Patches(NamedTuple):
    """The centres of some patches of busy pixels, each as (image, row, column).

    Attributes:
        queries: those that are to be matched.
        candidates: those that they are compared with.
        is_itself: (queries, candidates), whether a candidate overlaps most of a query.
    """

    queries: np.ndarray
    candidates: np.ndarray
    is_itself: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, side: np.ndarray) -> _Patches:
        """Choose patches of a given height and width in some images' foreground."""
        energy = scipy.ndimage.uniform_filter((x**2).sum(-1), (1, *side // 2 + 1), mode="constant")
        count = max(min(int(BUSY * energy.size), MOST_CANDIDATES), 1)
        busiest = np.argsort(-energy.ravel(), kind="stable")[:count]
        candidates = np.column_stack(np.unravel_index(busiest, energy.shape))
        queries = candidates[np.random.default_rng(0).integers(max(count // 3, 1), size=QUERIES)]
        is_itself = queries[:, :1] == candidates[:, 0]
        for axis, length in enumerate(side, 1):
            is_itself &= np.abs(queries[:, axis, None] - candidates[:, axis]) <= 0.6 * length
        return cls(queries, candidates, is_itself)

    def cosines(self, x: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each query's cosine with each candidate, or -1 with itself; and the candidates' norms."""
        queries, candidates = (_windows(x, centres, side) for centres in self[:2])
        norms = [np.linalg.norm(patches, axis=1) + 1e-12 for patches in (queries, candidates)]
        return np.where(self.is_itself, -1, queries @ candidates.T / np.outer(*norms)), norms[1]


def motion_in(images: np.ndarray) -> Motion:
    """Match patches of (images, height, width, channels), which may have NaN for missing pixels."""
    x = foreground_of(images)
    sides = SIGNAL_SIDES if x.shape[1] == 1 else SIDES
    side = np.minimum(_reach((x**2).sum(-1)).clip(*sides), x.shape[1:3]) | 1
    in_place, anywhere = _held_out_shares(x[:MOST_IMAGES], side)

    x = x[: max(MOST_IMAGES, int(MOST_CANDIDATES / BUSY / x[0, ..., 0].size))]
    patches = _Patches.of(x, side)
    groups = patches.candidates[_closest(patches.cosines(x, side)[0])[1]]
    extent = _extent(x, groups, np.minimum(4 * side, 2 * np.array(x.shape[1:3])))

    # Only a patch that holds most of a part tells it from the others.
    side = np.where(side > 1, np.clip(extent, side, 2 * side) | 1, 1)
    cosines, norms = patches.cosines(x, side)
    clearest, members = _closest(cosines)
    closeness = np.take_along_axis(cosines[clearest], members, 1)
    spread = _size_spread(closeness, norms[members], side.prod() * x.shape[3])
    owners = patches.queries[clearest, 0], patches.candidates[:, 0]
    return Motion(
        in_place, anywhere, _recurrence(cosines[clearest], *owners, len(x)), spread, extent
    )


def _held_out_shares(x: np.ndarray, side: np.ndarray) -> tuple[float, float]:
    """How much of some hidden pixels is explained by matches in place, and by those anywhere."""
    patches = _Patches.of(x, side)
    queries, candidates = (_windows(x, centres, side) for centres in patches[:2])
    is_shown = np.random.default_rng(1).random((QUERIES, side.prod())) >= HIDDEN
    shown = np.float32(1) * is_shown.repeat(x.shape[3], 1)
    distances = shown @ (candidates**2).T - 2 * (shown * queries) @ candidates.T
    nearest = _least(np.where(patches.is_itself, np.inf, distances), NEAREST)
    anywhere = _explained(queries, candidates[nearest].mean(1), shown)
    if len(x) <= NEAREST:
        return 0.0, anywhere

    centres = np.tile(patches.queries[:, None], (1, len(x), 1))
    centres[..., 0] = np.arange(len(x))
    stacked = _windows(x, centres.reshape(-1, 3), side).reshape(QUERIES, len(x), -1)
    distances = (shown[:, None] * (stacked - queries[:, None]) ** 2).sum(-1)
    distances[np.arange(QUERIES), patches.queries[:, 0]] = np.inf
    matches = np.take_along_axis(stacked, _least(distances, NEAREST)[..., None], 1)
    guesses = matches.mean(1), matches[:, 0]
    return max(_explained(queries, guess, shown) for guess in guesses), anywhere


def foreground_of(images: np.ndarray) -> np.ndarray:
    """Some of the images less their background, in units of their spread, with 0 for the missing.

    The background is each pixel's median or, with too few images for that, each channel's.
    """
    height = min(images.shape[1], int(MOST_PIXELS**0.5))
    width = min(images.shape[2], MOST_PIXELS // height)
    most = max(MOST_PIXELS // (height * width), 1)
    x = images[np.random.default_rng(0).permutation(len(images))[:most], :height, :width]
    x = np.ma.masked_invalid(x[: 6 * MOST_IMAGES].astype(float))
    background = np.ma.median(x, 0 if len(x) >= 8 else (0, 1, 2))
    x = (x - background).filled(0)
    if not x.any():
        return x.astype(np.float32)
    x = x.clip(-(limit := 2 * np.quantile(np.abs(x[x != 0]), 0.995)), limit)  # for wild pixels
    return (x / np.sqrt((x**2).mean())).astype(np.float32)


def _reach(energy: np.ndarray) -> np.ndarray:
    """About how high and wide a part is: the lags over which pixels' energies stay correlated."""
    energy = np.sqrt(energy) - np.sqrt(energy).mean(0 if len(energy) >= 8 else None)
    reach = []
    for axis in 1, 2:
        length = energy.shape[axis]
        power = (np.abs(np.fft.rfft(energy, 2 * length, axis)) ** 2).sum((0, 3 - axis))
        lagged = np.fft.irfft(power)[1:length]
        is_gone = np.r_[lagged < 0.08 * lagged[:1], True]
        reach.append(1 + int(is_gone.argmax()))
    return np.array(reach)


def _windows(x: np.ndarray, centres: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The flat patches about some (image, row, column) centres, with 0 beyond the edges."""
    padded = np.pad(x, [(0, 0), *((size // 2, size // 2) for size in side), (0, 0)])
    views = np.lib.stride_tricks.sliding_window_view(padded, (*side, x.shape[3]), (1, 2, 3))
    return views[*centres.T, 0].reshape(len(centres), -1)


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the ``count`` least values in each row, least first."""
    count = min(count, values.shape[1])
    some = np.argpartition(values, count - 1, 1)[:, :count]
    return np.take_along_axis(some, np.take_along_axis(values, some, 1).argsort(1), 1)


def _closest(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The half of the queries that are best matched, and each one's closest candidates."""
    members = _least(-cosines, MEMBERS)
    clearest = np.argsort(-np.take_along_axis(cosines, members, 1).mean(1))[: QUERIES // 2]
    return clearest, members[clearest]


def _size_spread(cosines: np.ndarray, norms: np.ndarray, pixels: int) -> float:
    """The deviation of matches' log strengths beyond their noise, or 0 if few matches are clear.

    ``cosines`` and ``norms`` are (queries, matches), of patches that have so many ``pixels``.
    """
    cosines = np.ma.masked_less(cosines, CLEAR)
    variances = np.ma.log(cosines * norms).var(1) - ((cosines**-2 - 1) / pixels).mean(1)
    variances = variances[cosines.count(1) >= MEMBERS // 2]
    return float(np.sqrt(max(np.ma.median(variances), 0))) if len(variances) >= MEMBERS else 0.0


def _explained(queries: np.ndarray, guesses: np.ndarray, shown: np.ndarray) -> float:
    """The share of the hidden pixels' variance that the best multiple of some guesses explains."""
    # Busy patches share a level even in noise, so each place in a patch is centred.
    truth, guess = ((a - a.mean(0))[shown == 0].astype(float) for a in (queries, guesses))
    return float(max(truth @ guess, 0) ** 2 / max((truth @ truth) * (guess @ guess), 1e-30))


def _recurrence(cosines: np.ndarray, asked: np.ndarray, images: np.ndarray, count: int) -> float:
    """How often a query's own image has a close match, as a share of how often another has.

    Args:
        cosines: (queries, candidates), with -1 for a query's own place.
        asked, images: the image of each query, and of each candidate.
        count: how many images there are. With very few, parts can only be found if they repeat.
    """
    if count < 8:
        return 1.0
    best = np.stack([cosines[:, images == image].max(1, initial=-1) for image in range(count)], 1)
    best_in_own_image = best[np.arange(len(asked)), asked]
    share_of_better_images = (best > best_in_own_image[:, None] + 1e-4).mean(1)
    return float((share_of_better_images < CLOSE).mean() / CLOSE)


def _extent(x: np.ndarray, groups: np.ndarray, window: np.ndarray) -> tuple[int, int]:
    """A height and width that hold what nearly every group of matches has in common.

    ``groups`` is (groups, members, 3) of centres, and ``window`` is how much to look at round each.
    """
    window = np.where(np.array(x.shape[1:3]) > 1, window | 1, 1)
    sizes = []
    for members in groups:
        patches = _windows(x, members, window).reshape(len(members), *window, -1)
        mean = patches.mean(0)
        signal = (mean**2).sum(-1)
        is_shared = signal > np.maximum(2 * patches.var(0).sum(-1), 0.02 * signal.max())
        joined = scipy.ndimage.maximum_filter(is_shared, np.minimum(window, 3))
        labels = scipy.ndimage.label(joined)[0] * is_shared
        if labels.any():
            largest = np.bincount(labels.ravel(), (signal * is_shared).ravel()).argmax()
            sizes.append(np.ptp(np.nonzero(labels == largest), axis=1) + 1)
    height, width = np.quantile(sizes or [x.shape[1:3]], 0.9, axis=0, method="higher")
    return int(height), int(width)
