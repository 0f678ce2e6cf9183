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


def segment(findings: Findings, rows: Rows) -> xr.DataArray:
    """``Fit.segment`` of some checked rows."""
    locator = findings.locator
    if rows.values.ndim < 3:
        raise InputError("Only images have segments. For a signal, use occurrences.")
    segments = segments_of(findings, locator.explained(rows.unnamed, 0)[0], rows.values.shape)
    return rows.axes.result(segments, rows.axes.dims[:3], "segment")


def segments_of(findings: Findings, lines: Explained, shape: tuple[int, ...]) -> np.ndarray:
    """(rows, height, width): the nearest occurrence, or the one that adds most, counted from 1."""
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
    """(K, pixels + 1): how much of each feature is in each pixel of its frame, and then 0."""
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
