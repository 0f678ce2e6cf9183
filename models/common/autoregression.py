"""The noise of a recording: an autoregression in each channel, with gaps where it dropped out."""

from __future__ import annotations

import dataclasses

import numpy as np

from ibpzoo.models.common.value import Value

SHORTEST_DROPOUT = 16
"""A sensor has dropped out only if it holds one value for at least this many samples."""

CHANCE = 1e-4
"""How often a recording may hold one value for as long as a dropout does, by chance."""

MOST_FLAT = 0.5
"""A channel that is flat for more than this share of its time has no noise, and so no dropouts."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Autoregression(Value):
    """Noise in which each sample is a weighted sum of those before it, plus an *innovation*.

    Attributes:
        coefficients: (channels, order), the weights, from the sample before backwards.
        errors: (channels,), the usual size of each channel's innovations, in the data's units. The
            model's ``noise`` stands for their geometric mean.
        stretch: for how many samples the innovations keep one level, or 0 if they always do.
    """

    coefficients: np.ndarray
    errors: np.ndarray
    stretch: int = 0

    @property
    def order(self) -> int:
        """How many earlier samples each one depends on."""
        return self.coefficients.shape[1]

    @property
    def scale(self) -> float:
        """The geometric mean of the channels' errors."""
        return float(np.exp(np.log(self.errors).mean()))

    @property
    def filters(self) -> np.ndarray:
        """(channels, order + 1): what turns the noise into innovations that all have one size."""
        taps = np.c_[np.ones(len(self.errors)), -self.coefficients]
        return taps * self.scale / self.errors[:, None]

    def __repr__(self) -> str:
        return f"Autoregression(order={self.order}, stretch={self.stretch})"


def by_channel(X: np.ndarray) -> np.ndarray:
    """View recordings, (rows, samples) or (rows, 1, samples, channels), with the samples last."""
    return X[:, None] if X.ndim == 2 else X[:, 0].swapaxes(1, 2)


def without_dropouts(X: np.ndarray) -> np.ndarray:
    """Some recordings, with NaN wherever a channel holds one value for too long to be chance.

    A sensor that comes loose, saturates or is blanked does that. The first sample goes too, as it
    may be the stand-in value itself.
    """
    screened = X
    for row, channel in np.ndindex(by_channel(X).shape[:2]):
        x = by_channel(X)[row, channel]
        starts = np.flatnonzero(np.diff(x, prepend=np.nan) != 0)
        lengths = np.diff(starts, append=len(x))
        is_long = lengths >= SHORTEST_DROPOUT
        if not is_long.any() or lengths[is_long].sum() > MOST_FLAT * len(x):
            continue
        # Coarse steps of measurement give runs too, whose lengths fall off geometrically.
        repeats = 1 - 1 / lengths[lengths <= np.quantile(lengths, 0.999)].mean()
        longest = 2 * np.log(CHANCE / len(starts)) / np.log(max(repeats, 1e-9))
        screened = X.copy() if screened is X else screened
        by_channel(screened)[row, channel, np.repeat(is_long & (lengths > longest), lengths)] = (
            np.nan
        )
    return screened
