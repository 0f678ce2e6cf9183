"""TIFF files, as ``tifffile`` gives their series and axes."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import tifffile

from ibpzoo.io.reading.pixels import Form, flattened, turned

_Photometric = tifffile.PHOTOMETRIC


def tiff_forms(file: Path) -> list[Form]:
    """The size, channels, depth and frame count of each series in a TIFF, from its headers."""
    with tifffile.TiffFile(file) as tiff:
        return [_form(series) for series in tiff.series]


def tiff_frames(file: Path) -> np.ndarray:
    """Decode every frame of a TIFF as (frames, height, width, channels), as a viewer shows them.

    A stack's channels come last, and other axes, such as time and depth, run through the frames.
    """
    with tifffile.TiffFile(file) as tiff:
        return np.concatenate([_frames(series) for series in tiff.series])


def _form(series: tifffile.TiffPageSeries) -> Form:
    """The size, channels, depth and frame count of one TIFF series, as it is shown."""
    page = series.keyframe
    sizes = dict(zip(series.axes, series.shape, strict=True))
    size = sizes.get("Y", 1), sizes.get("X", 1)
    stored = sizes.get("C", 1) * sizes.get("S", 1)
    channels = 3 if page.photometric == _Photometric.PALETTE else stored - _has_alpha(page)
    frames = math.prod(series.shape) // (math.prod(size) * stored)
    shown = size[::-1] if _orientation(page) > 4 else size
    return Form(*shown, channels, page.bitspersample > 8, frames)


def _frames(series: tifffile.TiffPageSeries) -> np.ndarray:
    """Decode one TIFF series as (frames, height, width, channels), as a viewer shows it.

    A palette becomes RGB, 0 is made black, transparency is laid on white, and frames are turned
    upright. Images of one bit become 0 and 255.
    """
    page = series.keyframe
    axes = series.axes
    last = [axes.index(axis) for axis in "YXCS" if axis in axes]
    values = np.moveaxis(series.asarray(), last, range(-len(last), 0))
    sizes = dict(zip(axes, series.shape, strict=True))
    values = values.reshape(_form(series).frames, sizes.get("Y", 1), sizes.get("X", 1), -1)
    white = 1.0 if values.dtype.kind == "f" else 2**page.bitspersample - 1
    if page.photometric == _Photometric.PALETTE:
        values = page.colormap.T[values[..., 0].astype(int)] >> 8
    elif page.photometric == _Photometric.MINISWHITE:
        values = white - values.astype(np.result_type(values, np.float32))
    elif _has_alpha(page):
        premultiplied = page.extrasamples[-1] == tifffile.EXTRASAMPLE.ASSOCALPHA
        values = flattened(values, white, premultiplied)
    return turned(
        values * np.uint8(255) if page.bitspersample == 1 == white else values, _orientation(page)
    )


def _has_alpha(page: tifffile.TiffPage) -> bool:
    """Whether the last channel of a TIFF page is its opacity."""
    return bool(page.extrasamples) and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED


def _orientation(page: tifffile.TiffPage) -> int:
    """A TIFF page's orientation tag, from 1 to 8. It is 1, upright, if there is no tag."""
    return int(page.tags.valueof("Orientation", 1))
