"""Which occurrence each pixel of an image belongs to."""

from __future__ import annotations

import math

import numpy as np
import xarray as xr

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.locating import Explained
from ibpzoo.data.new_data import Rows
from ibpzoo.system.errors import InputError

FAINT = 0.05
"""A pixel with less than this share of an additive feature's peak is no part of it."""

LINES_AT_ONCE = 64
"""How many occurrences have their footprints worked out at a time."""


def segment(findings: Findings, rows: Rows) -> xr.DataArray:
    """Label each pixel of some images with the occurrence that it belongs to, for ``Fit.segment``.

    The result is (rows, height, width). Occurrences count from 1 in each image, and 0 is none.
    """
    locator = findings.locator
    if rows.values.ndim < 3:
        raise InputError("Only images have segments. For a signal, use occurrences.")
    segments = segments_of(findings, locator.explained(rows.unnamed, 0)[0], rows.values.shape)
    return rows.axes.result(segments, rows.axes.dims[:3], "segment")


def segments_of(findings: Findings, lines: Explained, shape: tuple[int, ...]) -> np.ndarray:
    """Label each pixel with its occurrence: the nearest if opaque, or else the one that adds most.

    Args:
        findings: what the run found.
        lines: the occurrences in the images, in order of row.
        shape: the images' shape, (rows, height, width) and then any channels.

    Returns:
        (rows, height, width) of labels. They count from 1 in each image, and 0 is none.
    """
    sizes = _sizes(findings)
    pixels = math.prod(shape[1:3])
    numbers = 1 + np.arange(len(lines.row)) - np.searchsorted(lines.row, lines.row)
    segments = np.zeros((shape[0], pixels), int)
    best = np.zeros((shape[0], pixels))
    for first in range(0, len(numbers), LINES_AT_ONCE):
        r = np.resize(lines.r[first : first + LINES_AT_ONCE], LINES_AT_ONCE).astype(np.int32)
        at, read = findings.locator.footprints(r, shape[1:])
        for i, covered, sources in zip(range(first, len(numbers)), at, read, strict=False):
            claim = sizes[lines.feature[i], sources] * abs(lines.amplitude[i])
            claim = claim / (1 + lines.depth[i])
            wins = (covered < pixels) & (claim > best[lines.row[i], covered.clip(max=pixels - 1)])
            segments[lines.row[i], covered[wins]], best[lines.row[i], covered[wins]] = (
                numbers[i],
                claim[wins],
            )
    return segments.reshape(shape[:3])


def _sizes(findings: Findings) -> np.ndarray:
    """Return the magnitude of each reported feature at each pixel of its frame.

    It is 0 where a value is faint or uncertain, and 0 or 1 for an opaque feature's mask. The shape
    is (K, pixels + 1), with a last column of 0 for reads outside the frame.
    """
    run = findings.run
    found = findings.found
    shape = run.model.layout(run.axes.shape[1:]).feature
    shape = len(found.features), math.prod(shape[:2]), math.prod(shape[2:])
    if found.masks is not None:
        sizes = found.masks.reshape(shape[:2]) > 0.5
    else:
        values = np.abs(run.likelihood.nearest(found.features))
        if not run.likelihood.binary:  # a value must be as far from 0 as its interval is wide
            values *= values > np.maximum(
                np.ptp(findings.intervals, axis=0), FAINT * values.max(1, keepdims=True)
            )
        sizes = np.linalg.norm(values.reshape(shape), axis=-1)
    return np.pad(sizes.astype(float), [(0, 0), (0, 1)])
