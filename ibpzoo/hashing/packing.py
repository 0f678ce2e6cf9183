"""Codes as bytes, in the layout of faiss's binary indexes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.supervision.labels import as_bits
from ibpzoo.system.errors import InputError


def pack(bits: Any) -> np.ndarray:
    """Pack (rows, bits) codes of 0/1 or ±1 into (rows, bytes) of ``uint8``.

    Bit i is worth 2^(i % 8) in byte i // 8. The last byte is padded with zeros, which change no
    distance.

    >>> ibp.unpack(ibp.pack([[1, 0, 1]]), 3).tolist()
    [[True, False, True]]
    """
    return np.ascontiguousarray(np.packbits(as_bits("bits", bits), axis=1, bitorder="little"))


def unpack(packed: Any, bits: int) -> np.ndarray:
    """Unpack (rows, words) unsigned integers into (rows, bits) of booleans, undoing ``pack``.

    ``bits`` is how many bits each code had before it was packed.

    Unsigned integers wider than a byte are read from their lowest bit up, and may be one a row.
    """
    bits = whole_number("bits", bits, 0)
    values = np.asarray(packed)
    if values.ndim == 1 and values.itemsize > 1:
        values = values[:, None]
    if values.ndim != 2 or values.dtype.kind != "u":
        raise InputError(
            f"packed must be unsigned integers with shape (rows, words), but it has shape "
            f"{np.shape(packed)} and type {values.dtype}. Convert it, as with "
            "packed.astype(numpy.uint8) for bytes, and use packed[None] for one code."
        )
    words = -(-bits // (8 * values.itemsize))
    octets = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
    all_bits = np.unpackbits(octets, axis=1, bitorder="little").view(bool)
    if values.shape[1] != words or all_bits[:, bits:].any():
        fault = (
            "some bits past those are set"
            if values.shape[1] == words
            else f"each row has {values.shape[1]}"
        )
        raise InputError(
            f"{bits} bits fill {words} of {values.dtype}, but {fault}. Give the number of bits "
            "that was packed."
        )
    return np.ascontiguousarray(all_bits[:, :bits])
