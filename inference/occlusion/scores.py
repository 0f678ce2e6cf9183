"""What an image gains by one more opaque occurrence, at every place and at every depth.

Where it would show, it gains the cost of what shows now, less its own. For Gaussian noise that is a
few correlations. A *cost* is half a pixel's squared error, in units of the noise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import tile_height
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occurrences import compositing
from ibpzoo.inference.occurrences.blocks import Cut
from ibpzoo.inference.occurrences.compositing import extents, in_mask, looks, planes, shown
from ibpzoo.inference.occurrences.correlation import period_of, spectra_of
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import log_odds_of
from ibpzoo.inference.occurrences.steps import NEVER
from ibpzoo.inference.placements.places import Places

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Pixels(NamedTuple):
    """Some of the data."""

    x: Float[Array, "rows channels pixels"]
    seen: Float[Array, "rows #channels #pixels"]

    @classmethod
    def of(cls, problem: Problem, rows: Any = slice(None)) -> Pixels:
        """Whole rows."""
        places = places_of(problem)
        data = problem.data
        seen = data.row_mask[rows, None, None]
        if data.observed is not None:
            seen &= planes(places, data.observed[rows])
        return cls(planes(places, data.x[rows]), seen.astype(jnp.float32))

    @classmethod
    def at(cls, problem: Problem, rows: Array, pixels: Array) -> Pixels:
        """Some pixels of one row for each group. Any over the edge are not seen."""
        places = places_of(problem)
        data = problem.data
        at = rows[:, None, None], cells_of(places, pixels)
        seen = (pixels < places.pixels)[:, None]
        if data.observed is not None:
            seen &= data.observed.at[at].get(mode="clip")
        return cls(data.x.at[at].get(mode="clip"), seen.astype(jnp.float32))

    def costs(self, noise: Any, made: Any) -> Float[Array, "rows pixels"]:
        """Each pixel's, if the model makes this of it."""
        each = (self.x - made) ** 2 * self.seen
        return sum((each[:, c] for c in range(1, each.shape[1])), each[:, 0]) / (2 * noise**2)


class Scene(NamedTuple):
    """Some rows, as their occurrences explain them."""

    pixels: Pixels
    every: Occurrences
    depth: Float[Array, "rows pixels"]
    costs: Float[Array, "rows pixels"]

    @classmethod
    def of(
        cls, problem: Problem, state: State, pixels: Pixels, every: Occurrences, cap: Any = np.inf
    ) -> Scene:
        """Where the background shows, no pixel costs more than ``cap``."""
        places = places_of(problem)
        depth, source = compositing.nearest(places, state.features, every)
        made = shown(places, state.features, state.offset, source)
        costs = pixels.costs(state.params["noise"], made)
        return cls(pixels, every, depth, jnp.where(source < 0, jnp.minimum(costs, cap), costs))

    def gains(self, places: Places, state: State, one: Occurrences) -> tuple[Array, Array]:
        """(rows, pixels) twice: what one more occurrence gains if it is in front, and its mask."""
        source = compositing.sources(places, one, compositing.all_points(places))
        own = self.pixels.costs(state.params["noise"], looks(places, state.features, source))
        mask = in_mask(places, state.features, source)
        return jnp.where(mask, self.costs - own, 0), mask

    def gaps(self, gains: Array) -> tuple[Array, Array, Array]:
        """(rows, slots + 1) thrice: each gap's least depth, its width, and the gain in it.

        A gap lies in front of each occurrence, and one behind them all.
        """
        ends = jnp.where(self.every.owners > 0, self.every.depth, 0).T
        ends = jnp.pad(ends, [(0, 0), (1, 0)], constant_values=1)
        starts = jnp.where(ends[:, None] < ends[..., None], ends[:, None], 0).max(-1)

        def one(i: Array, sums: Array) -> Array:
            return sums.at[:, i].set(jnp.where(self.depth >= ends[:, i, None], gains, 0).sum(1))

        sums = lax.fori_loop(0, extents(self.every).max() + 1, one, 0 * ends)
        return starts, ends - starts, jnp.where(ends > starts, sums, NEVER)

    def has(self, one: Occurrences) -> Bool[Array, " rows"]:
        """Whether the same feature is in the same place already, which the model does not allow."""
        return ((self.every.owners == one.owners) & (self.every.r == one.r)).any(0) & (
            one.owners > 0
        )


class Templates(NamedTuple):
    """Every feature, ready to be slid over images."""

    problem: Problem
    state: State
    filters: Array
    odds: Float[Array, "features poses"]

    @classmethod
    def of(cls, problem: Problem, state: State) -> Templates:
        places = places_of(problem)
        values = state.features
        values = values.reshape(len(values), places.area, -1).swapaxes(1, 2)
        squares = values[:, :-1] ** 2
        squares = squares if problem.data.missing else squares.sum(1, keepdims=True)
        boxes = jnp.concatenate([squares, values], 1).at[..., jnp.asarray(places.reads)]
        filters = spectra_of(places, boxes.get(mode="fill", fill_value=0).swapaxes(1, 2))
        return cls(problem, state, filters, log_odds_of(problem, state).clip(NEVER))

    def scorer(self, scene: Scene, shows: Array) -> Callable[[Array], Array]:
        """From a feature, or one for each row, to its (rows, transforms) log odds.

        ``shows`` has the pixels in which it would not be hidden.
        """
        places = places_of(self.problem)
        (x, seen) = scene.pixels
        cut = Cut.of(places)
        noise = self.state.params["noise"]
        period = period_of(places)
        weights = seen * shows[:, None] / noise**2
        rest = shows * (scene.costs - scene.pixels.costs(noise, 0))
        images = jnp.concatenate([-weights / 2, x * weights, rest[:, None]], 1)
        spectra = jnp.fft.rfft2(images.reshape(*images.shape[:2], *places.item), s=period)
        centres = np.indices(cut.centres, np.int32).reshape(2, -1).T + np.array(cut.start, "i4")
        allowed = places.allows(jnp.arange(len(places.reads))[:, None], centres)

        def scores(k: Array) -> Array:
            own = self.filters[k]
            total = sum(spectra[:, None, i] * own[..., i, :, :] for i in range(images.shape[1]))
            each = jnp.fft.irfft2(total, s=period)[..., : cut.centres[0], : cut.centres[1]]
            each = each.reshape(len(x), *allowed.shape) + self.odds[k][..., None]
            free = places.repeats | ~(scene.every.owners == k + 1).any(0)
            return jnp.where(allowed & free[:, None, None], each, NEVER).reshape(len(x), -1)

        return scores

    def placed(self, owner: Array, where: Array, depth: Array) -> Occurrences:
        """Occurrences at these places among the scores."""
        places = places_of(self.problem)
        cut = Cut.of(places)
        pose, *centre = jnp.unravel_index(where, (len(places.reads), *cut.centres))
        r = places.joined(pose, jnp.stack(centre, -1) + np.array(cut.start)).astype(jnp.int32)
        return Occurrences(owner.astype(jnp.int32), r * (owner > 0), None, depth)

    def log_odds(self, some: Occurrences) -> Array:
        """The prior's for each slot, or 0 if it is empty."""
        each = self.odds[some.owners - 1, some.r // places_of(self.problem).pixels]
        return jnp.where(some.owners > 0, each, 0)


def cells_of(places: Places, pixels: Array) -> Array:
    """(groups, channels, pixels): where these pixels' values are in a flat item."""
    return pixels[:, None] * places.channels + np.arange(places.channels, dtype="i4")[:, None]


def over_rows(
    problem: Problem, chosen: Array, values: Any, change: Callable[[Array, Any], Any]
) -> Any:
    """Change some rows of arrays that have the rows last, a tile at a time."""
    places = places_of(problem)
    running = jnp.cumsum(chosen, dtype=jnp.int32)
    height = min(tile_height(8 * problem.data.pixels * len(places.reads)) // 2 + 1, len(chosen))

    def one(i: Array, values: Any) -> Any:
        rows = jnp.searchsorted(running, i * height + jnp.arange(height), side="right")
        real = rows.clip(max=len(chosen) - 1)
        new = change(real, jax.tree.map(lambda a: a[..., real], values))
        return jax.tree.map(lambda a, b: a.at[..., rows].set(b, mode="drop"), values, new)

    return lax.fori_loop(0, -(-running[-1] // height), one, values)


def taken_out(every: Occurrences, slot: Array) -> tuple[Occurrences, Occurrences]:
    """One slot of each row, and the rest."""
    rows = jnp.arange(len(slot))
    return every.map(lambda a: a[slot, rows]), every.only(jnp.arange(len(every.r))[:, None] != slot)


def put_in(every: Occurrences, slot: Array, one: Occurrences) -> Occurrences:
    """The inverse of ``taken_out``."""
    return every.map(lambda a, b: a.at[slot, jnp.arange(len(slot))].set(b), one)
