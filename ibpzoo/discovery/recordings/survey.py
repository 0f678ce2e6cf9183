"""What a recording says of the model that suits it: its noise, frame, spacing and amplitudes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ibpzoo.discovery.recordings import noise
from ibpzoo.discovery.recordings.events import Explanation, Rules, Signal, rendered, windows
from ibpzoo.discovery.recordings.search import searched, width_of
from ibpzoo.discovery.recordings.templates import (
    obeying,
    peaks_of,
    refitted,
    reframed,
    supports_of,
)

LONGEST_FRAME = 1024
"""The longest frame that is chosen, in samples. Redrawing a feature costs the cube of it."""

MOST_VALUES = 2**19
"""A survey looks at no more than this many values, from evenly spaced parts of the recording."""

QUIET_SHARE = 0.5
"""Before any event is known, the noise is fitted to this share of the signal."""

LEAST_NOISE = 0.01
"""The noise is at least this share of the whitened signal, events and all."""

SPARE = 1.1
"""A frame is this many times as long as the longest event."""

RARE = 0.1
"""Events keep apart if short gaps have under this share of the number that chance would give."""

LEAST_EXPECTED = 12
"""Chance must give at least this many short gaps for their lack to mean anything."""

PREMATURE = 0.4
"""The spacing is this share of the gap that events seldom undercut, so that an early one fits."""

VARIED = 0.04
"""Amplitudes help if they vary by more than this share, beyond what the noise explains."""


class Survey(NamedTuple):
    """The choices that suit a recording.

    Attributes:
        filters: (channels, order + 1), each 1 and then minus the autoregression's coefficients.
        errors: (channels,), the standard deviation of the noise's innovations, in the data's units.
        is_steady: whether the noise keeps one level throughout.
        frame, spacing: a feature's length, and the least distance between events, in samples.
        has_amplitudes: whether the events of one kind vary in size.
    """

    filters: np.ndarray
    errors: np.ndarray
    is_steady: bool
    frame: int
    spacing: int
    has_amplitudes: bool


def survey(rows: np.ndarray, frame: int | None, spacing: int | None, rules: Rules) -> Survey:
    """Search some recordings once, with their noise, frame and spacing all free to change.

    Args:
        rows: (rows, channels, samples), with NaN for what is missing.
        frame, spacing: what the user gave for those, or None to choose.
        rules: what events are allowed, but for their spacing.
    """
    surveyor = _Surveyor(_excerpts(rows), frame, spacing)
    width = width_of(surveyor.signal, surveyor.longest)
    rules = rules._replace(spacing=spacing or 0)
    first_frame = frame or min(4 * width, surveyor.longest)
    found = Explanation.empty(surveyor.signal, rules, first_frame)
    # The choices are the same whatever the fit's seed, so its chains differ only in their search.
    found = searched(found, np.random.default_rng(0), surveyor.adapted)
    found = refitted(surveyor.adapted(found, 0))
    is_steady = noise.is_steady(found.residuals, found.signal.seen)
    return Survey(
        surveyor.filters,
        surveyor.errors,
        is_steady,
        found.frame,
        found.rules.spacing,
        _has_amplitudes(found),
    )


def _excerpts(rows: np.ndarray) -> np.ndarray:
    """Some evenly spaced rows, or pieces of long ones, that hold at most about ``MOST_VALUES``."""
    _, channels, length = rows.shape
    most = max(MOST_VALUES // channels, 2**16)
    if length > most:
        piece = most // 8
        rows = rows[..., : length // piece * piece].reshape(len(rows), channels, -1, piece)
        rows = rows.swapaxes(1, 2).reshape(-1, channels, piece)
    count = min(max(most // rows.shape[2], 1), len(rows))
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)].astype(float)


class _Surveyor:
    """Holds the raw recordings, and fits the noise, frame and spacing to an explanation of them."""

    def __init__(self, rows: np.ndarray, frame: int | None, spacing: int | None) -> None:
        self._rows = rows - np.ma.median(np.ma.masked_invalid(rows), (0, 2)).filled(0)[:, None]
        self._frame = frame
        self._spacing = spacing
        self.longest = frame or max(min(LONGEST_FRAME, rows.shape[2] // 2), 1)
        self._whiten(self._rows, QUIET_SHARE)

    def adapted(self, found: Explanation, lag: int) -> Explanation:
        """The ``Adaptation`` of the noise's filter, and of any frame or spacing that is free."""
        if self._spacing is None:
            found = obeying(found.replace(rules=found.rules._replace(spacing=_spacing_of(found))))
        found = self._with_new_filters(found)
        if len(found.templates):
            found = refitted(found)
            supports = supports_of(found, min(max(found.frame, lag), self.longest))
            found = reframed(found, supports, self._frame or self._frame_for(found, supports))
        return found

    def _frame_for(self, found: Explanation, supports: np.ndarray) -> int:
        """The length of a frame that holds every template's ``supports``."""
        first, last = supports.T
        length = (last - first).max()
        most = self.longest
        if found.rules.spacing:
            peaks = peaks_of(found.templates, found.signal.filters)
            length = (peaks - first).max() + (last - peaks).max()
            # In a regular train, a longer frame could pass each event's shape on to the next.
            gaps = np.diff(found.events.starts)
            most = min(most, max(int(0.75 * np.median(gaps)), found.core)) if len(gaps) else most
        return int(min(np.ceil((SPARE * length + 2) / 8) * 8, most))

    def _with_new_filters(self, found: Explanation) -> Explanation:
        """Fit the noise to what an explanation leaves, and whiten the recordings afresh."""
        signal = found.signal
        templates = found.templates * self.errors[:, None]
        made = rendered(templates.astype(np.float32), found.events, signal.x.shape[1])
        self._whiten(self._rows - windows(made, signal.firsts, signal.length), 1.0)
        templates = templates / self.errors[:, None]
        empty = Explanation.empty(self.signal, found.rules, found.frame)
        return empty.replace(templates=templates, events=found.events).reweighted()

    def _whiten(self, residuals: np.ndarray, quiet_share: float) -> None:
        """Set the filters, their errors and the whitened signal, from (rows, channels, samples)."""
        joined = np.pad(residuals, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
        self.filters, self.errors = noise.fitted_filters(np.hstack([*joined]), quiet_share)
        whitened = noise.whitened(self._rows, self.filters)
        spreads = np.ma.masked_invalid(whitened).std((0, 2)).filled(0)
        self.errors = np.maximum(self.errors, LEAST_NOISE * spreads)
        # Events keep their places as the filter changes only if the padding stays the same.
        reach = max(self.longest, self._spacing or 0) + noise.MOST_ORDER + 1 - self.filters.shape[1]
        self.signal = Signal.of(whitened / self.errors[:, None], self.filters, reach)


def _spacing_of(found: Explanation) -> int:
    """The spacing that some events keep, or 0 if they come as close together as chance has it."""
    least = max(found.core, found.rules.spacing)
    starts = found.events.starts
    gaps = np.sort(np.diff(starts[np.diff(starts, prepend=-least) >= least]))
    gaps = gaps[gaps < found.signal.length]
    if len(gaps) < LEAST_EXPECTED:
        return 0
    expected = len(gaps) * -np.expm1(-(gaps - least) / max(np.mean(gaps) - least, 1))
    is_rare = (np.arange(len(gaps)) < RARE * expected) & (expected >= LEAST_EXPECTED)
    return int(max(PREMATURE * gaps[is_rare].max(), 0)) if is_rare.any() else 0


def _has_amplitudes(found: Explanation) -> bool:
    """Whether some template's events vary in size by more than the noise would make them seem."""
    snippets = found.snippets(slice(None))
    for k, shape in enumerate(found.shapes):
        sizes = (
            np.abs(np.tensordot(snippets[found.events.kinds == k], shape, 2)) / found.energies[k]
        )
        if len(sizes) < 2:
            continue
        variance = (np.ptp(np.quantile(sizes, [0.1, 0.9])) / 2.56) ** 2
        if variance > VARIED**2 + (1 + 6 / np.sqrt(len(sizes))) / found.energies[k]:
            return True
    return False
