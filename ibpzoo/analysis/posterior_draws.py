"""A fit's kept draws, one at a time, in the form in which the kernels predict from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.sampler.run import Sampled


class Pick(NamedTuple):
    """The index of one kept posterior draw: its chain, and its position in that chain."""

    chain: int
    draw: int


def spread(there: int, most: int, chains: np.ndarray) -> list[Pick]:
    """Choose about ``most`` posterior draws, evenly spaced and as many from each chain.

    Args:
        there: how many kept draws each chain has. If that is too few, all are taken.
        most: about how many to choose in all.
        chains: the numbers of the chains to choose from.
    """
    per_chain = min(there, -(-most // len(chains)))
    draws = (2 * np.arange(per_chain) + 1) * there // (2 * per_chain)
    return [Pick(int(chain), int(draw)) for draw in draws for chain in chains]


class PosteriorDraws:
    """Turns the kept draws of a run back into the kernels' units, with no padding."""

    def __init__(self, run: Sampled) -> None:
        self.run = run
        self.kept = run.draws.kept()
        # A feature that every row has is summed as a flip of an empty one, and has no slot.
        self.used = (self.kept["slot"] >= 0) | self.kept["flip"]
        dims = run.engine.site_dims(run.axes)
        self._by_stick = {name for name in dims if dims[name][:1] == ("stick",)}

    def spread(self, most: int, chains: np.ndarray | None = None) -> list[Pick]:
        """Choose about ``most`` evenly spaced draws, from these ``chains`` or else from all."""
        chains = np.arange(self.run.chains) if chains is None else chains
        return spread(self.used.shape[1], most, chains)

    def ever_finer(self, most: int, chains: np.ndarray | None = None) -> list[Pick]:
        """Draws as ``spread`` takes them, in such an order that the first few are evenly spaced."""
        there = self.used.shape[1]
        bits = there.bit_length()
        reversed_bits = [int(f"{i:0{bits}b}"[::-1], 2) for i in range(2**bits)]
        draws = [*dict.fromkeys(there - 1 - place * there // 2**bits for place in reversed_bits)]
        chosen = range(self.run.chains) if chains is None else chains.tolist()
        return [Pick(chain, draw) for draw in draws[: -(-most // len(chosen))] for chain in chosen]

    def order(self, pick: Pick) -> np.ndarray:
        """Return the permutation of a draw's features that puts those in use first.

        ``at`` lists the features in this order.
        """
        return np.argsort(~self.used[pick], kind="stable")

    def at(self, pick: Pick, least_stick: float = 1) -> PosteriorDraw:
        """Return the kept draw ``pick`` in the kernels' units, with the features in use first.

        An unused feature counts as in use if its stick is above ``least_stick``.
        """
        order = self.order(pick)
        sites = {
            name: values[pick][order] if name in self._by_stick else values[pick]
            for name, values in self.kept.items()
        }
        log_sticks = -np.cumsum(self.kept["breaks"][pick])[order]
        return self.run.site_map.from_sites(sites, log_sticks, self.counted(pick, least_stick))

    def counted(self, pick: Pick, least_stick: float) -> int:
        """How many of a draw's features are in use, or have a stick above ``least_stick``."""
        above = np.cumsum(self.kept["breaks"][pick]) < -np.log(least_stick)
        return int((self.used[pick] | above).sum())

    def features_in(self, pick: Pick, found: Relabelled) -> tuple[np.ndarray, ...]:
        """Match the features of the kept draw ``pick`` to the reported features, ``found``.

        Returns:
            Three arrays, with an entry for each reported feature that the draw has: its position in
            the draw as ``at`` orders it, its number among the reported features, and whether the
            draw has it flipped.
        """
        slots = found.slots[pick.chain]
        order = self.order(pick)
        since = np.asarray(self.run.running_means.since)[pick.chain, slots]
        current = (slots >= 0) & (since <= self.run.kept_sweeps[pick.draw])
        column, k = np.nonzero((self.kept["slot"][pick][order, None] == slots) & current)
        return column, k, self.kept["flip"][pick][order[column]] != (found.signs[pick.chain, k] < 0)
