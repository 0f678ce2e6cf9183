"""How values become colours in the report."""

from __future__ import annotations

import numpy as np

GAP = "#f4d58d"


def signed(image: np.ndarray, limit: float) -> np.ndarray:
    """Red for more and blue for less, up to a limit. In a colour image, grey is no change."""
    return shaded(0.5 + image / limit / 2, "RdBu_r")


def shaded(image: np.ndarray, ramp: str = "Greys") -> np.ndarray:
    """(height, width, 3), from values between 0 and 1. Any channels but three go side by side."""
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
    """A look × mask on a chequered ground. ``ends`` are the values of black and white."""
    alpha = mask.reshape(*mask.shape, *[1] * (look.ndim - 2))
    colours = shaded((look / alpha.clip(1e-6) - ends[0]) / (ends[1] - ends[0] or 1), "gray")
    colours, mask = (
        a.repeat(2, 0).repeat(2, 1)
        for a in (colours, np.tile(mask, colours.shape[1] // mask.shape[1]))
    )
    ground = 0.62 + 0.16 * ((np.indices(mask.shape) // max(min(mask.shape) // 12, 1)).sum(0) % 2)
    return colours * mask[..., None] + (ground * (1 - mask))[..., None]


def labelled(segments: np.ndarray) -> np.ndarray:
    """A colour for each segment, on white."""
    import matplotlib  # only now, as a summary needs none of it

    colours = matplotlib.colormaps["tab10"]((segments - 1) % 10)[..., :3]
    return np.where(segments[..., None] > 0, colours, 1.0)
