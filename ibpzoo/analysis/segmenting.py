"""Which occurrence each pixel of an image belongs to."""

from __future__ import annotations

import math

import numpy as np
import xarray as xr

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.locating import Explained
from ibpzoo.data.new_data import Rows
from ibpzoo.system.errors import InputError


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
    sizes = findings.locator.sizes
    pixels = math.prod(shape[1:3])
    numbers = 1 + np.arange(len(lines.row)) - np.searchsorted(lines.row, lines.row)
    segments = np.zeros((shape[0], pixels), int)
    best = np.zeros((shape[0], pixels))
    for some, at, read in findings.locator.in_batches(lines, shape[1:]):
        for i, covered, sources in zip(range(len(numbers))[some], at, read, strict=True):
            claim = sizes[lines.feature[i], sources] * abs(lines.amplitude[i])
            claim = claim / (1 + lines.depth[i])
            wins = (covered < pixels) & (claim > best[lines.row[i], covered.clip(max=pixels - 1)])
            segments[lines.row[i], covered[wins]], best[lines.row[i], covered[wins]] = (
                numbers[i],
                claim[wins],
            )
    return segments.reshape(shape[:3])
