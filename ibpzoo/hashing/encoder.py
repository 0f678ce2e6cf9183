"""A hash encoder: a few named arrays, which ``docs/hashing.md`` shows how to apply in NumPy.

Stored encoders depend on this file. It must never give other bits for the same arrays.
"""

from __future__ import annotations

import numpy as np

from ibpzoo.models.supervision.basis import lift, points_of
from ibpzoo.models.supervision.labels import width_of

BATCH = 2048
"""How many rows are hashed at a time."""

CLOSE = 1e-6
"""Rows decided by a smaller margin than this are redone alone. A matrix product's rounding depends
on the batch, and no bit may."""


def new_bits(encoder: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Hash the flat rows ``x`` with one encoder, giving (rows, bits) of booleans.

    These are the encoder's own bits, without any base bits or those of earlier encoders.
    """
    bits = np.zeros((len(x), width_of(encoder)), bool)
    for start in range(0, len(x) * bool(bits.size), BATCH):
        bits[start : start + BATCH], close = _decide(encoder, x[start : start + BATCH])
        for row in start + np.flatnonzero(close):
            bits[row] = _decide(encoder, x[row : row + 1])[0]
    return bits


def _decide(encoder: dict[str, np.ndarray], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply an encoder to one batch of flat rows.

    An encoder with a list of codes gives each row its best-scoring code. Any other thresholds each
    bit's score at 0.

    Returns:
        The (rows, bits) booleans, and whether each row was so close that rounding could change it.
    """
    x = np.array(x, np.float64, order="C")
    scores = lift(encoder, x) @ encoder["weights"] + encoder["bias"]
    if "linear" in encoder:
        scores += points_of(encoder, x) @ encoder["linear"]
    if (codes := encoder.get("codes", encoder.get("class_codes"))) is None:
        return scores > 0, (np.abs(scores) < CLOSE).any(1)
    fits = scores @ codes.T + encoder["code_bias"] if "codes" in encoder else scores
    best = fits.max(1, keepdims=True)
    return codes[fits.argmax(1)], (best - fits < CLOSE * (1 + abs(best))).sum(1) > 1


def holds_rows(encoder: dict[str, np.ndarray]) -> bool:
    """Whether an encoder's anchors are training rows, as they were up to format version 5."""
    return "anchors" in encoder and "blended" not in encoder
