"""Each block's gains against a feature, in every pose and at every centre.

A small block takes one product with a Toeplitz matrix, which is faster there than an FFT.
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array

from ibpzoo.inference.interfaces.likelihood import Pairs
from ibpzoo.inference.occurrences.blocks import Cut
from ibpzoo.inference.placements.places import Places

MOST_VALUES = 640
"""A block with more values than this is correlated by FFTs."""

MOST_ENTRIES = 2**19
"""A block whose Toeplitz matrix would have more entries than this is correlated by FFTs."""


def filter_of(places: Places, posed: Array) -> Array:
    """A feature, drawn as (poses, box), as a filter that ``correlated`` can slide over blocks.

    The filter holds every pose. It is a Toeplitz matrix for small blocks, and otherwise spectra.
    """
    cut = Cut.of(places)
    posed = posed.reshape(len(places.reads), -1, places.channels)
    if _is_small(places):
        matrices = posed.at[:, _toeplitz(places)].get(mode="fill", fill_value=0)
        return matrices.transpose(1, 3, 0, 2).reshape(-1, len(posed) * math.prod(cut.centres))
    return spectra_of(places, jnp.moveaxis(posed, -1, 1))


def spectra_of(places: Places, boxes: Array) -> Array:
    """The conjugate 2-D FFTs of filters, padded and shifted for correlation with a block.

    The last axis of ``boxes`` is the flat pixels of a posed feature's box. Other axes are kept.
    """
    cut = Cut.of(places)
    lead_shape = boxes.shape[:-1]
    down, across = (
        (np.arange(box) - middle + lead) % period
        for box, middle, lead, period in zip(
            places.box, places.middle, cut.lead, period_of(places), strict=True
        )
    )
    boxes = boxes.reshape(*lead_shape, *places.box)
    images = jnp.zeros((*lead_shape, *period_of(places)), jnp.float32)
    return jnp.fft.rfft2(images.at[..., down[:, None], across].add(boxes)).conj()


def transformed(places: Places, gain: Array) -> Array:
    """One of the likelihood's gains, (blocks, cells), in the form that ``correlated`` takes.

    Small blocks are returned as they are. Others become a 2-D FFT for each channel.
    """
    if _is_small(places):
        return gain
    images = jnp.moveaxis(gain.reshape(len(gain), *Cut.of(places).shape, -1), -1, 1)
    return jnp.fft.rfft2(images, s=period_of(places))


def correlated(places: Places, gains: Pairs, filters: Pairs) -> Array:
    """(blocks, poses × centres): a feature's log-likelihood gain at each place in each block.

    This is Σ g·φ over the likelihood's pairs, with ``gains`` from ``transformed`` and ``filters``
    from ``filter_of``.
    """
    cut = Cut.of(places)
    pairs = list(zip(gains, filters, strict=True))
    total: Any
    if gains[0].ndim == 2:
        total = sum(gain @ kernel for gain, kernel in pairs)
    else:
        total = sum(
            spectrum[:, None, c] * kernel[:, c]
            for spectrum, kernel in pairs
            for c in range(spectrum.shape[1])
        )
        total = jnp.fft.irfft2(total, s=period_of(places))[..., : cut.centres[0], : cut.centres[1]]
    return total.reshape(len(total), -1)


def _is_small(places: Places) -> bool:
    """Whether blocks are small enough to be correlated by a matrix product, and not by FFTs."""
    cut = Cut.of(places)
    values = math.prod(cut.shape) * places.channels
    entries = values * math.prod(cut.centres) * len(places.reads)
    return (values <= MOST_VALUES and entries <= MOST_ENTRIES) or math.prod(cut.centres) == 1


def _toeplitz(places: Places) -> Array:
    """(block pixels, centres): the pixel of a feature's box that lies on each pixel of a block.

    Where the box does not reach the pixel from that centre, the index is one past its last.
    """
    cut = Cut.of(places)
    down, across = (
        jnp.arange(cut.shape[axis], dtype="i4")[:, None]
        - jnp.arange(cut.centres[axis], dtype="i4")
        + (places.middle[axis] - cut.lead[axis])
        for axis in range(2)
    )
    pixels = places.pixel(down[:, None, :, None], across[None, :, None], places.box)
    return pixels.reshape(math.prod(cut.shape), -1)


def period_of(places: Places) -> tuple[int, int]:
    """The (height, width) of a block's FFTs, with room for a feature that hangs over the edge."""
    cut = Cut.of(places)
    if places.wraps:
        return cut.shape

    def along(axis: int) -> int:
        before = places.middle[axis] - cut.lead[axis]
        after = cut.centres[axis] + places.box[axis] - 1 - before - cut.shape[axis]
        return scipy.fft.next_fast_len(cut.shape[axis] + max(before, after, 0), real=True)

    return along(0), along(1)
