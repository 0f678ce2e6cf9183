"""Drawing triplets: from classes, from tags, and from distances in X.

The rows are dealt into three hands, and a triplet takes a row from each where it can. A sweep can
then redraw a whole hand at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

SEARCHED, NEAREST, AROUND = 1000, 3, 0.15
"""Among this many rows of a hand, a neighbour is one of the nearest few. The row that is not a
neighbour is one of this share of the nearest in another hand."""

TRIES = 4
"""Tags may leave a triplet tied, so this many times too many are drawn."""


def from_classes(
    classes: np.ndarray, per_row: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each row that has a classmate, some of those and some rows of other classes.

    Also returns each row's hand.
    """
    order = rng.permutation(np.flatnonzero(classes >= 0))
    order = order[np.argsort(classes[order], kind="stable")]
    sizes = np.bincount(classes[order])
    total = len(order)
    # From here on a row is its place in that order, and its hand is that modulo 3.
    own = np.repeat(np.flatnonzero(sizes[classes[order]] > 1), per_row)
    end = np.cumsum(sizes)[classes[order[own]]]
    start = end - sizes[classes[order[own]]]

    def before(place: Any, hand: np.ndarray) -> np.ndarray:
        return (place - hand + 2) // 3

    near = (own + rng.integers(1, 3, len(own))) % 3
    near = np.where(before(end, near) > before(start, near), near, -(own + near) % 3)
    neighbour = near + 3 * rng.integers(before(start, near), before(end, near))
    far = -(own + near) % 3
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
    return order[np.stack([own, neighbour, other], 1)].astype(np.int32), hands


def from_tags(
    tags: np.ndarray, per_row: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The same for a table of tags. The neighbour is the row that shares more of them."""
    hands = rng.permutation(len(tags)).astype(np.int32) % 3
    tagged = np.flatnonzero(tags.any(1))
    (holders, which) = np.nonzero(tags)
    own = np.tile(tagged, TRIES * per_row)
    order = np.argsort(keys := 3 * which + hands[holders], kind="stable")

    def sharing(hand: np.ndarray) -> np.ndarray:
        """A row of that hand with one of each row's tags, or else the row itself."""
        first, last = (np.searchsorted(holders, own, side) for side in ("left", "right"))
        key = 3 * which[rng.integers(first, last)] + hand
        first, last = (np.searchsorted(keys[order], key, side) for side in ("left", "right"))
        picked = holders[order][rng.integers(first, np.maximum(last, first + 1)) % len(order)]
        return np.where(last > first, picked, own)

    near = (hands[own] + rng.integers(1, 3, len(own))) % 3
    far = -(hands[own] + near) % 3
    by_hand = tagged[np.argsort(hands[tagged], kind="stable")]
    first, last = (np.searchsorted(hands[by_hand], far, side) for side in ("left", "right"))
    anyone = by_hand[rng.integers(first, np.maximum(last, first + 1)) % len(by_hand)]
    j = sharing(near)
    other = np.where(rng.random(len(own)) < 0.5, anyone, sharing(far))
    packed = np.packbits(tags, axis=1)
    shared = [np.bitwise_count(packed[own] & packed[rows]).sum(1, int) for rows in (j, other)]
    triplets = np.where(shared[0] > shared[1], [own, j, other], [own, other, j]).T
    triplets = triplets[(shared[0] != shared[1]) & (j != own) & (other != own)]
    return triplets[: per_row * len(tagged)].astype(np.int32), hands


def from_distances(
    x: np.ndarray, rows: np.ndarray, hands: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """So many triplets of these rows, each with a near row and one that is less near.

    Both are near enough to be often of its class, or one code for each class would satisfy them
    all.
    """
    three = hands if hands.max() <= 2 else rng.permutation(len(hands)) % 3
    pools = [rng.permutation(rows[three[rows] == hand])[:SEARCHED] for hand in range(3)]
    own = np.sort(np.resize(rng.permutation(rows), count))
    parts = [np.empty((0, 3), np.int32)]
    for hand in range(3 * all(map(len, pools))):
        mine = own[three[own] == hand]
        for some in np.array_split(mine, len(mine) // 2**14 + 1):
            distinct, which = np.unique(some, return_inverse=True)
            ranked = []
            lengths = []
            for pool in pools[hand - 1], pools[hand - 2]:
                squares = (x[pool] ** 2).sum(1) - 2 * x[distinct] @ x[pool].T
                order = np.argsort(squares, 1)[:, : max(int(AROUND * len(pool)), 2 * NEAREST)]
                ranked.append(pool[order])
                lengths.append(np.take_along_axis(squares, order, 1))
            near = rng.random(len(some)) < 0.5
            at = [
                (which, rng.integers(np.where(side, min(NEAREST, a.shape[1]), a.shape[1])))
                for side, a in zip((near, ~near), ranked, strict=True)
            ]
            a = ranked[0][at[0]]
            b = ranked[1][at[1]]
            parts.append(
                np.where(lengths[0][at[0]] < lengths[1][at[1]], [some, a, b], [some, b, a]).T
            )
    return np.concatenate(parts).astype(np.int32)
