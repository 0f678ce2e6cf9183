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
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.occurrences import compositing
from ibpzoo.inference.occurrences.blocks import Cut
from ibpzoo.inference.occurrences.compositing import extents, in_mask, looks, planes, shown
from ibpzoo.inference.occurrences.correlation import period_of, spectra_of
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import log_odds_of
from ibpzoo.inference.occurrences.spacing import crowded_centres
from ibpzoo.inference.occurrences.steps import NEVER
from ibpzoo.inference.placements.places import Places

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Pixels(NamedTuple):
    """Some pixels of the data, with their channels first.

    Attributes:
        x: their values.
        seen: 1 where a value is observed, and 0 where it is missing, padding or over the edge.
    """

    x: Float[Array, "rows channels pixels"]
    seen: Float[Array, "rows #channels #pixels"]

    @classmethod
    def of(cls, problem: Problem, rows: Any = slice(None)) -> Pixels:
        """Every pixel of the data's ``rows``, which by default are all of them."""
        places = places_of(problem)
        data = problem.data
        seen = data.row_mask[rows, None, None]
        if data.observed is not None:
            seen &= planes(places, data.observed[rows])
        return cls(planes(places, data.x[rows]), seen.astype(jnp.float32))

    @classmethod
    def at(cls, problem: Problem, rows: Array, pixels: Array) -> Pixels:
        """Gather a group of pixels from each of some rows of the data.

        ``rows`` is (groups,) and ``pixels`` is (groups, pixels). Any over the edge count as unseen.
        """
        places = places_of(problem)
        data = problem.data
        index = rows[:, None, None], cells_of(places, pixels)
        seen = (pixels < places.pixels)[:, None]
        if data.observed is not None:
            seen &= data.observed.at[index].get(mode="clip")
        return cls(data.x.at[index].get(mode="clip"), seen.astype(jnp.float32))

    def costs(self, noise: Any, made: Any) -> Float[Array, "rows pixels"]:
        """Each pixel's cost: half its squared error in units of the noise, summed over channels.

        ``made`` is the model's prediction, which broadcasts against ``x``, and ``noise`` is a
        standard deviation. Values that are not seen cost nothing.
        """
        squares = (self.x - made) ** 2 * self.seen
        return sum((squares[:, c] for c in range(1, squares.shape[1])), squares[:, 0]) / (
            2 * noise**2
        )


class Trial(NamedTuple):
    """One more occurrence in each of some rows. Each array is over the pixels of its box.

    Attributes:
        mask: where it covers a pixel of the row.
        gains: the gain in log-likelihood if it shows there, and 0 outside the mask.
        depth, costs: those of what shows there now, as a ``Scene`` has them.
    """

    mask: Bool[Array, "rows box"]
    gains: Float[Array, "rows box"]
    depth: Float[Array, "rows box"]
    costs: Float[Array, "rows box"]


class Scene(NamedTuple):
    """Some rows of the data, as their opaque occurrences explain them.

    Attributes:
        pixels: the rows' data.
        every: their occurrences, (slots, rows).
        depth: the depth of what shows at each pixel, or ``BACK`` for the background.
        costs: half of each pixel's squared error, in units of the noise.
    """

    pixels: Pixels
    every: Occurrences
    depth: Float[Array, "rows pixels"]
    costs: Float[Array, "rows pixels"]

    @classmethod
    def of(
        cls, problem: Problem, state: State, pixels: Pixels, every: Occurrences, cap: Any = np.inf
    ) -> Scene:
        """Render the occurrences ``every``, and work out each pixel's depth and cost.

        Where the background shows, no pixel costs more than ``cap``.
        """
        places = places_of(problem)
        depth, source = compositing.nearest(places, state.features, every)
        predicted = shown(places, state.features, state.offset, source)
        costs = pixels.costs(state.params["noise"], predicted)
        return cls(pixels, every, depth, jnp.where(source < 0, jnp.minimum(costs, cap), costs))

    def trial(self, places: Places, state: State, one: Occurrences) -> Trial:
        """What one more occurrence, ``one`` for each row, would do to the pixels of its box."""
        points = compositing.box_points(places, one)
        source = compositing.sources(places, one, points)
        pixels = places.pixel(*points)
        mask = in_mask(places, state.features, source) & (pixels < places.pixels)

        def under(images: Array) -> Array:
            if images.shape[-1] == 1:
                return images
            index = jnp.expand_dims(pixels, tuple(range(1, images.ndim - 1)))
            return jnp.take_along_axis(images, index, -1, mode="clip")

        made = looks(places, state.features, source)
        new_costs = Pixels(*map(under, self.pixels)).costs(state.params["noise"], made)
        gains = jnp.where(mask, under(self.costs) - new_costs, 0)
        return Trial(mask, gains, under(self.depth), under(self.costs))

    def gaps(self, trial: Trial) -> tuple[Array, Array, Array]:
        """The intervals of depth at which a new occurrence could lie, and its gain in each.

        An interval lies in front of each occurrence, and one behind them all.

        Returns:
            Each interval's least depth, its width, and the total gain in it, (rows, slots + 1)
            each. An empty interval has the gain ``NEVER``.
        """
        ends = jnp.where(self.every.owners > 0, self.every.depth, 0).T
        ends = jnp.pad(ends, [(0, 0), (1, 0)], constant_values=1)

        def measure(i: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
            start = jnp.where(ends < ends[:, i, None], ends, 0).max(1)
            total = jnp.where(trial.depth >= ends[:, i, None], trial.gains, 0).sum(1)
            return so_far[0].at[:, i].set(start), so_far[1].at[:, i].set(total)

        starts, sums = lax.fori_loop(
            0, max_over_chains(extents(self.every).max()) + 1, measure, (0 * ends, 0 * ends)
        )
        return starts, ends - starts, jnp.where(ends > starts, sums, NEVER)

    def has(self, one: Occurrences) -> Bool[Array, " rows"]:
        """Whether each row already has the feature of its occurrence in ``one`` in the same place.

        The model does not allow that twice.
        """
        return ((self.every.owners == one.owners) & (self.every.r == one.r)).any(0) & (
            one.owners > 0
        )


class Templates(NamedTuple):
    """Every opaque feature, prepared to be scored at every place in some images.

    Attributes:
        filters: the spectra of each feature's squared appearance, appearance and mask, in each
            pose.
        odds: the prior log odds of an occurrence at any one centre.
    """

    problem: Problem
    state: State
    filters: Array
    odds: Float[Array, "features poses"]

    @classmethod
    def of(cls, problem: Problem, state: State) -> Templates:
        """Work out the spectra and the prior log odds of all the state's features."""
        places = places_of(problem)
        values = state.features
        values = values.reshape(len(values), places.area, -1).swapaxes(1, 2)
        squares = values[:, :-1] ** 2
        squares = squares if problem.data.missing else squares.sum(1, keepdims=True)
        boxes = jnp.concatenate([squares, values], 1).at[..., jnp.asarray(places.reads)]
        filters = spectra_of(places, boxes.get(mode="fill", fill_value=0).swapaxes(1, 2))
        return cls(problem, state, filters, log_odds_of(problem, state).clip(NEVER))

    def scorer(self, scene: Scene, shows: Array) -> Callable[[Array], Array]:
        """Make a function that gives the log odds of adding a feature to a scene, at every place.

        The function takes a feature's index, or one for each row, and returns (rows, transforms).
        ``shows`` is (rows, pixels): where the new occurrence would not be hidden.
        """
        places = places_of(self.problem)
        (x, seen) = scene.pixels
        cut = Cut.of(places)
        noise = self.state.params["noise"]
        period = period_of(places)
        weights = seen * shows[:, None] / noise**2
        mask_gains = shows * (scene.costs - scene.pixels.costs(noise, 0))
        images = jnp.concatenate([-weights / 2, x * weights, mask_gains[:, None]], 1)
        spectra = jnp.fft.rfft2(images.reshape(*images.shape[:2], *places.item), s=period)
        centres = cut.steps + np.array(cut.start, "i4")
        allowed = places.allows(jnp.arange(len(places.reads))[:, None], centres)
        is_open = allowed
        if places.spacing:
            is_open &= ~crowded_centres(places, scene.every, centres[None])[:, None]

        def scores(k: Array) -> Array:
            filters = self.filters[k]
            total = sum(spectra[:, None, i] * filters[..., i, :, :] for i in range(images.shape[1]))
            by_place = jnp.fft.irfft2(total, s=period)[..., : cut.centres[0], : cut.centres[1]]
            by_place = by_place.reshape(len(x), *allowed.shape) + self.odds[k][..., None]
            free = places.repeats | ~(scene.every.owners == k + 1).any(0)
            return jnp.where(is_open & free[:, None, None], by_place, NEVER).reshape(len(x), -1)

        return scores

    def placed(self, owner: Array, where: Array, depth: Array) -> Occurrences:
        """Build an occurrence for each row from a choice among the scores of ``scorer``.

        Args:
            owner: the feature, counted from 1, or 0 for an empty slot.
            where: the index of its pose and centre along the scores' last axis.
            depth: its depth, from 0 in front to 1 behind.
        """
        places = places_of(self.problem)
        cut = Cut.of(places)
        pose, *centre = jnp.unravel_index(where, (len(places.reads), *cut.centres))
        r = places.joined(pose, jnp.stack(centre, -1) + np.array(cut.start)).astype(jnp.int32)
        return Occurrences(owner.astype(jnp.int32), r * (owner > 0), None, depth)

    def log_odds(self, some: Occurrences) -> Array:
        """The prior log odds of each of the occurrences ``some``, or 0 for an empty slot."""
        by_slot = self.odds[some.owners - 1, some.r // places_of(self.problem).per_pose]
        return jnp.where(some.owners > 0, by_slot, 0)


def cells_of(places: Places, pixels: Array) -> Array:
    """(groups, channels, pixels): the indices in a flat item of each channel of these pixels."""
    return pixels[:, None] * places.channels + np.arange(places.channels, dtype="i4")[:, None]


def over_rows(
    problem: Problem, chosen: Array, values: Any, change: Callable[[Array, Any], Any]
) -> Any:
    """Update the ``chosen`` rows of some arrays, a tile of rows at a time, and return the arrays.

    Args:
        chosen: (rows,), a mask of the rows to change.
        values: a pytree of arrays that have the rows last.
        change: takes a tile's row numbers and its part of ``values``, and returns the new part.
    """
    places = places_of(problem)
    running = jnp.cumsum(chosen, dtype=jnp.int32)
    height = min(tile_height(8 * problem.data.pixels * len(places.reads)) // 2 + 1, len(chosen))

    def change_tile(i: Array, values: Any) -> Any:
        rows = jnp.searchsorted(running, i * height + jnp.arange(height), side="right")
        real = rows.clip(max=len(chosen) - 1)
        new = change(real, jax.tree.map(lambda a: a[..., real], values))
        return jax.tree.map(lambda a, b: a.at[..., rows].set(b, mode="drop"), values, new)

    return lax.fori_loop(0, max_over_chains(-(-running[-1] // height)), change_tile, values)


def taken_out(every: Occurrences, slot: Array) -> tuple[Occurrences, Occurrences]:
    """Take one ``slot`` out of each row's list in ``every``.

    Returns:
        The occurrences that were taken, (rows,), and the lists with those slots emptied.
    """
    rows = jnp.arange(len(slot))
    return every.map(lambda a: a[slot, rows]), every.only(jnp.arange(len(every.r))[:, None] != slot)


def put_in(every: Occurrences, slot: Array, one: Occurrences) -> Occurrences:
    """The lists ``every``, with each row's occurrence in ``one`` written to that row's ``slot``."""
    return every.map(lambda a, b: a.at[slot, jnp.arange(len(slot))].set(b), one)
