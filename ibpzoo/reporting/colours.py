"""How values become colours in the report."""

from __future__ import annotations

import matplotlib
import numpy as np
from matplotlib.colors import to_rgb

GAP = "#f4d58d"


def signed(image: np.ndarray, limit: float) -> np.ndarray:
    """Red for more and blue for less, up to a limit. In a colour image, grey is no change."""
    return shaded(0.5 + image / limit / 2, "RdBu_r")


def shaded(image: np.ndarray, ramp: str = "Greys") -> np.ndarray:
    """(height, width, 3), from values between 0 and 1. Any channels but three go side by side."""
    if image.shape[2:] == (3,):
        colours, missing = image.clip(0, 1), np.isnan(image).any(-1)
    else:
        flat = np.hstack(list(np.moveaxis(image, -1, 0))) if image.ndim == 3 else image
        colours, missing = matplotlib.colormaps[ramp](flat.astype(float))[..., :3], np.isnan(flat)
    return np.where(missing[..., None], to_rgb(GAP), colours)
