"""Drawing triplets: from classes, from tags, and from distances in X.

A triplet is a row, its neighbour, and a row that is not its neighbour. The rows are dealt into
three groups, called hands, and a triplet takes a row from each where it can. A sweep can then
redraw a whole hand at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

SEARCHED = 1000
"""Triplets that follow distances look for near rows among this many rows of a hand."""

NEAREST = 3
"""A triplet's neighbour is one of this many nearest rows of those that are searched."""

AROUND = 0.15
"""The row that is not the neighbour is one of this share of the nearest in another hand."""

TRIES = 4
"""Tags may leave a triplet tied, so this many times too many are drawn."""


def from_classes(
    classes: np.ndarray, per_row: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw triplets of a row, a row of its class, and a row of another class.

    Args:
        classes: each row's class from 0, or -1 if it has no label.
        per_row: how many triplets to draw for each row that has a classmate.
        rng: the source of randomness.

    Returns:
        (triplets, 3) of row indices, and each row's hand: 0, 1 or 2. A triplet takes a row from
            each hand where it can.
    """
    order = rng.permutation(np.flatnonzero(classes >= 0))
    order = order[np.argsort(classes[order], kind="stable")]
    sizes = np.bincount(classes[order])
    total = len(order)
    # From here on a row is its place in that order, and its hand is that modulo 3.
    anchor = np.repeat(np.flatnonzero(sizes[classes[order]] > 1), per_row)
    end = np.cumsum(sizes)[classes[order[anchor]]]
    start = end - sizes[classes[order[anchor]]]

    def before(place: Any, hand: np.ndarray) -> np.ndarray:
        return (place - hand + 2) // 3

    near = (anchor + rng.integers(1, 3, len(anchor))) % 3
    near = np.where(before(end, near) > before(start, near), near, -(anchor + near) % 3)
    neighbour = near + 3 * rng.integers(before(start, near), before(end, near))
    far = -(anchor + near) % 3
    inside = before(end, far) - before(start, far)
    choices = before(total, far) - inside
    pick = rng.integers(np.where(choices > 0, choices, total - (end - start)))
    other = np.where(
        choices > 0,
        far + 3 * (pick + inside * (pick >= before(start, far))),
        pick + (end - start) * (pick >= start),
    )
    hands = np.zeros(len(classes), np.int32)
    hands[order] = np.arange(total) % 3
    return order[np.stack([anchor, neighbour, other], 1)].astype(np.int32), hands


def from_tags(
    tags: np.ndarray, per_row: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw triplets of a row, a row that shares more of its tags, and one that shares fewer.

    Args:
        tags: (rows, tags) of booleans.
        per_row: how many triplets to aim at for each row with a tag. Ties may leave fewer.
        rng: the source of randomness.

    Returns:
        (triplets, 3) of row indices, and each row's hand: 0, 1 or 2. A triplet takes a row from
            each hand where it can.
    """
    hands = rng.permutation(len(tags)).astype(np.int32) % 3
    tagged = np.flatnonzero(tags.any(1))
    (holders, which) = np.nonzero(tags)
    anchor = np.tile(tagged, TRIES * per_row)
    order = np.argsort(keys := 3 * which + hands[holders], kind="stable")

    def sharing(hand: np.ndarray) -> np.ndarray:
        """For each anchor, a row of that hand with one of its tags, or else the anchor itself."""
        first, last = (np.searchsorted(holders, anchor, side) for side in ("left", "right"))
        key = 3 * which[rng.integers(first, last)] + hand
        first, last = (np.searchsorted(keys[order], key, side) for side in ("left", "right"))
        picked = holders[order][rng.integers(first, np.maximum(last, first + 1)) % len(order)]
        return np.where(last > first, picked, anchor)

    near = (hands[anchor] + rng.integers(1, 3, len(anchor))) % 3
    far = -(hands[anchor] + near) % 3
    by_hand = tagged[np.argsort(hands[tagged], kind="stable")]
    first, last = (np.searchsorted(hands[by_hand], far, side) for side in ("left", "right"))
    anyone = by_hand[rng.integers(first, np.maximum(last, first + 1)) % len(by_hand)]
    j = sharing(near)
    other = np.where(rng.random(len(anchor)) < 0.5, anyone, sharing(far))
    packed = np.packbits(tags, axis=1)
    shared = [np.bitwise_count(packed[anchor] & packed[rows]).sum(1, int) for rows in (j, other)]
    triplets = np.where(shared[0] > shared[1], [anchor, j, other], [anchor, other, j]).T
    triplets = triplets[(shared[0] != shared[1]) & (j != anchor) & (other != anchor)]
    return triplets[: per_row * len(tagged)].astype(np.int32), hands


def from_distances(
    x: np.ndarray, rows: np.ndarray, hands: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw (count, 3) triplets of a row, a row that is near it, and one that is less near.

    Both are near enough to be often of its class, or one code for each class would satisfy them
    all.

    Args:
        x: (all rows, dimensions), the points whose distances the triplets follow.
        rows: the indices of the rows that may be used.
        hands: each row's group. A triplet takes a row from each of three. If there are more groups,
            the rows are dealt afresh, and if one of the three is empty there are no triplets.
        count: how many triplets to draw.
        rng: the source of randomness.
    """
    hand_of = hands if hands.max() <= 2 else rng.permutation(len(hands)) % 3
    pools = [rng.permutation(rows[hand_of[rows] == hand])[:SEARCHED] for hand in range(3)]
    anchors = np.sort(np.resize(rng.permutation(rows), count))
    parts = [np.empty((0, 3), np.int32)]
    for hand in range(3 * all(map(len, pools))):
        hand_anchors = anchors[hand_of[anchors] == hand]
        for batch in np.array_split(hand_anchors, len(hand_anchors) // 2**14 + 1):
            distinct, which = np.unique(batch, return_inverse=True)
            ranked = []
            lengths = []
            for pool in pools[hand - 1], pools[hand - 2]:
                squares = (x[pool] ** 2).sum(1) - 2 * x[distinct] @ x[pool].T
                order = np.argsort(squares, 1)[:, : max(int(AROUND * len(pool)), 2 * NEAREST)]
                ranked.append(pool[order])
                lengths.append(np.take_along_axis(squares, order, 1))
            near = rng.random(len(batch)) < 0.5
            at = [
                (
                    which,
                    rng.integers(
                        np.where(side, min(NEAREST, pool_rows.shape[1]), pool_rows.shape[1])
                    ),
                )
                for side, pool_rows in zip((near, ~near), ranked, strict=True)
            ]
            first = ranked[0][at[0]]
            second = ranked[1][at[1]]
            parts.append(
                np.where(
                    lengths[0][at[0]] < lengths[1][at[1]],
                    [batch, first, second],
                    [batch, second, first],
                ).T
            )
    return np.concatenate(parts).astype(np.int32)
