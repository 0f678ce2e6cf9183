"""How values become colours in the report."""

from __future__ import annotations

import numpy as np

GAP = "#f4d58d"
"""The colour of a missing value."""


def signed(image: np.ndarray, limit: float) -> np.ndarray:
    """Colour a signed image, in red for positive values and blue for negative, up to ``limit``.

    An image with three channels keeps its own colours, and grey is no change.
    """
    return shaded(0.5 + image / limit / 2, "RdBu_r")


def shaded(image: np.ndarray, ramp: str = "Greys") -> np.ndarray:
    """Turn an image of values between 0 and 1 into (height, width, 3) colours.

    Three channels are taken as RGB. Any others go side by side, in the colour map named ``ramp``.
    Missing values get a colour of their own.
    """
    import matplotlib  # only now, as a summary needs none of it
    from matplotlib.colors import to_rgb

    if image.shape[2:] == (3,):
        colours = image.clip(0, 1)
        missing = np.isnan(image).any(-1)
    else:
        flat = np.hstack(list(np.moveaxis(image, -1, 0))) if image.ndim == 3 else image
        colours = matplotlib.colormaps[ramp](flat.astype(float))[..., :3]
        missing = np.isnan(flat)
    return np.where(missing[..., None], to_rgb(GAP), colours)


def cut_out(look: np.ndarray, mask: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """Return RGB colours of an opaque feature on a chequered ground, at twice its size.

    Args:
        look: the feature's appearance times its mask.
        mask: (height, width), how opaque each pixel is, from 0 to 1.
        ends: the values that are drawn as black and as white.
    """
    alpha = mask.reshape(*mask.shape, *[1] * (look.ndim - 2))
    colours = shaded((look / alpha.clip(1e-6) - ends[0]) / (ends[1] - ends[0] or 1), "gray")
    colours, mask = (
        array.repeat(2, 0).repeat(2, 1)
        for array in (colours, np.tile(mask, colours.shape[1] // mask.shape[1]))
    )
    ground = 0.62 + 0.16 * ((np.indices(mask.shape) // max(min(mask.shape) // 12, 1)).sum(0) % 2)
    return colours * mask[..., None] + (ground * (1 - mask))[..., None]


def labelled(segments: np.ndarray) -> np.ndarray:
    """Turn an image of segment numbers into RGB: a colour for each segment, and white for 0."""
    import matplotlib  # only now, as a summary needs none of it

    colours = matplotlib.colormaps["tab10"]((segments - 1) % 10)[..., :3]
    return np.where(segments[..., None] > 0, colours, 1.0)
