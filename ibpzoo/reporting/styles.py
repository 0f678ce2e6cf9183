"""How a fit's values are shown: as amounts that add up, as ink, or as objects cut out of images."""

from __future__ import annotations

from typing import Any, ClassVar, cast

import numpy as np

from ibpzoo.analysis.locating import Parts
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.recordings import is_signal
from ibpzoo.reporting.colours import cut_out, shaded, signed
from ibpzoo.reporting.pictures import Picture, picture
from ibpzoo.sampler.run import Sampled


class Style:
    """How to draw and list real-valued features, which add to a row or take from it."""

    signs: ClassVar[tuple[str, str]] = "-", "+"
    """What goes before a column's name where a feature lowers it, and where it raises it."""
    bar_limits: ClassVar[tuple[float, float] | None] = None
    """The ends of the axis of a feature's bars, or None to fit them to the values."""
    bars_caption: ClassVar[str] = ""
    """What the bars of a feature's main columns measure, if that needs saying."""
    is_signed: ClassVar[bool] = True
    """Whether a feature's picture has red and blue, on a scale of its own."""

    def __init__(self, run: Sampled, found: Relabelled) -> None:
        self.run = run
        self.found = found

    def leading_columns(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of a table that matter to feature k, most telling first.

        Returns:
            The columns' positions, and the value to show for each. A column matters if the feature
            changes it at least half as much as it changes any, in units of the columns' spreads.
        """
        size = np.abs(self.found.features[k] / self.run.units.scale)
        matters = size >= size.max() / 2
        ranks, values = self._ranked(k, size)
        order = np.argsort(-ranks, kind="stable")
        return order[matters[order]], values[order[matters[order]]]

    def _ranked(self, k: int, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's score for ranking it in feature k, and the value to show for it.

        The score is ``size``: how much the feature changes each column, in that column's spread.
        """
        return size, self.found.features[k]

    def bars(self, k: int) -> list[tuple[int, float, float]]:
        """Return (column, bar length, value) for each bar in feature k's chart of columns."""
        top, values = self.leading_columns(k)
        sizes = (self.found.features[k] / self.run.units.scale)[top]
        return [*zip(top, sizes / (np.abs(sizes).max() or 1), values, strict=True)]

    def limit(self, values: np.ndarray) -> float:
        """Return the value that gets the strongest colour, in a picture of features' ``values``."""
        return float(np.abs(values).max(initial=0)) or 1.0

    def card(self, k: int) -> dict[str, Any]:
        """Return the report's ``picture`` of image feature k, with any colour scale's ``limit``."""
        image = self.found.features[k].reshape(self.run.layout.feature)
        limit = np.abs(image).max()
        return {"limit": limit, "picture": picture(signed(image, limit or 1))}

    def is_image(self) -> bool:
        """Whether the features are drawn as images, and not as curves or bars."""
        return not is_signal(self.run.layout.feature)

    def show_feature(self, axis: Any, image: np.ndarray, k: int, limit: float) -> None:
        """Draw on a matplotlib axis an image that shows feature k.

        ``limit`` is the value that gets the strongest colour.
        """
        show_image(axis, image, False, limit)

    def show_data(self, axis: Any, image: np.ndarray, low: float, high: float) -> None:
        """Draw an image of the data on a matplotlib axis, from ``low`` in black to ``high``."""
        show_image(axis, (image - low) / (high - low or 1), True, 1, "gray")

    def data_pictures(self, images: np.ndarray) -> list[Picture]:
        """The report's pictures of some rows, on one scale."""
        low, high = np.nanmin(images), np.nanmax(images)
        return [picture(shaded((image - low) / (high - low or 1), "gray")) for image in images]

    def total(self, parts: Parts) -> np.ndarray:
        """Return the image to show as the sum of each row's parts, which is its reconstruction."""
        return parts.rebuilt

    def offset_ends(self) -> tuple[float, float]:
        """The values that are black and white in a picture of the offset."""
        return self.found.offset.min(), self.found.offset.max()

    def telling(self, distances: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Score how worth showing each column of one row is, for the report's examples.

        Choosing by real-valued data would pick out its noise, so only the reconstruction counts.

        Args:
            distances: (2, columns), how far the row and then its reconstruction are from the column
                means.
            spread: each column's standard deviation.
        """
        return distances[1] / np.where(spread, spread, np.inf)


class InkStyle(Style):
    """How to draw and list features of 0 and 1, which turn cells on."""

    signs = "-", ""
    bar_limits = 0, 1
    bars_caption = "The feature's share of each column's causes"
    is_signed = False

    def _ranked(self, k: int, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two (columns,) arrays for 0/1 feature k: the key that sorts columns, and the value shown.

        Both are the feature's share of each column: how many rows it covers that column in, over
        the same count summed over all features. ``size``, the feature's value in each column, is
        not used.
        """
        covers = self.found.usage[:, None] * self.found.features
        shares = covers[k] / np.maximum(covers.sum(0), 1e-12)
        return shares, shares

    def bars(self, k: int) -> list[tuple[int, float, float]]:
        top, shares = self.leading_columns(k)
        return [*zip(top, shares, shares, strict=True)]

    def limit(self, values: np.ndarray) -> float:
        return 1.0

    def card(self, k: int) -> dict[str, Any]:
        image = self.found.features[k].reshape(self.run.layout.feature)
        return {"limit": 0, "picture": picture(shaded(image))}

    def show_feature(self, axis: Any, image: np.ndarray, k: int, limit: float) -> None:
        show_image(axis, image, True, limit)

    def show_data(self, axis: Any, image: np.ndarray, low: float, high: float) -> None:
        show_image(axis, image, True, 1.0)

    def data_pictures(self, images: np.ndarray) -> list[Picture]:
        return [picture(shaded(image)) for image in images]

    def total(self, parts: Parts) -> np.ndarray:
        return parts.images.sum(1)

    def telling(self, distances: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Score each column by the further of a row and its reconstruction from the column's mean.

        A 1 that the reconstruction misses matters too. ``distances`` is (2, columns), for the row
        and then its reconstruction, and ``spread`` is ignored.
        """
        return distances.max(0)


class CutOutStyle(Style):
    """How to draw opaque features, each of which is cut out along its mask."""

    is_signed = False

    def card(self, k: int) -> dict[str, Any]:
        return {"picture": picture(self._cut_out(k))}

    def is_image(self) -> bool:
        return True

    def show_feature(self, axis: Any, image: np.ndarray, k: int, limit: float) -> None:
        show_image(axis, self._cut_out(k), True, 1)

    def offset_ends(self) -> tuple[float, float]:
        """Return the least and greatest values of the background and the features' appearances."""
        looks = self.found.looks[self.found.looks != 0]
        low, high = super().offset_ends()
        return looks.min(initial=low), looks.max(initial=high)

    def _cut_out(self, k: int) -> np.ndarray:
        """Return an RGB image of opaque feature k, cut out along its mask on a chequered ground."""
        image = self.found.features[k].reshape(self.run.layout.feature)
        return cut_out(image, cast(np.ndarray, self.found.masks)[k], self.offset_ends())


def style_of(run: Sampled, found: Relabelled) -> Style:
    """The style that suits a run's reported features."""
    if found.masks is not None:
        return CutOutStyle(run, found)
    return InkStyle(run, found) if run.likelihood.binary else Style(run, found)


def show_image(
    axis: Any, feature: np.ndarray, is_shades: bool, limit: float, ramp: str = "Greys"
) -> None:
    """Draw an image on a matplotlib axis, which keeps the values for a colour bar or the cursor.

    Args:
        axis: where to draw.
        feature: the image, (height, width) and then any channels.
        is_shades: whether values run from 0 up. Otherwise they are signed, in red and blue.
        limit: the value that gets the strongest colour.
        ramp: the name of the colour map for shades.
    """
    axis.set(xticks=[], yticks=[], facecolor="#f4d58d")  # which shows through missing values
    if feature.shape[2:] == (3,):  # signed colour, with grey for no change
        colours = feature if is_shades else 0.5 + feature / limit / 2
        axis.imshow(colours.clip(0, 1), interpolation="nearest")
        return
    if feature.ndim == 3:  # any other channels side by side
        feature = np.hstack(list(np.moveaxis(feature, -1, 0)))
    colours, low = (ramp, 0.0) if is_shades else ("RdBu_r", -limit)
    axis.imshow(feature, cmap=colours, vmin=low, vmax=limit, interpolation="nearest")
