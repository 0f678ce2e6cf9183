"""The demo: learn the base pairs from scenes, and draw both."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import ibpzoo as ibp

from .figures import image_bands
from .inputs import at_least
from .scenes import scenes


def run_demo(folder: Path, seed: int) -> str:
    """Fit synthetic scenes with no model named, and return a summary of what it recovered.

    The scenes, the fit and a picture of its features are written to ``folder``.
    """
    at_least(0, seed=seed)
    folder.mkdir(parents=True, exist_ok=True)
    X, pairs = scenes(np.random.default_rng(seed))
    np.save(folder / "scenes.npy", X)
    fit = ibp.fit(X, seed=seed)
    fit.save(folder / "scenes.nc")

    features = fit.features.values
    shapes = [_cropped(feature > 0.5) for feature in features]
    places = [
        shapes.index(shape) if (shape := _cropped(pair)) in shapes else None for pair in pairs
    ]
    # The pairs are drawn in the order of the features that match them.
    order = sorted(range(len(pairs)), key=lambda i: (places[i] is None, places[i] or 0))
    margin = X.shape[1] - pairs.shape[1]
    planted = np.pad(pairs[order], [(0, 0), *[(margin // 2, margin - margin // 2)] * 2])
    bands = {
        f"Given: {len(X)} scenes like these": X[: len(pairs)],
        f"Found: {fit.n_features} features, with their number not given": features,
        "Hidden in the scenes: these pairs, three to a scene": planted,
    }
    image_bands(bands).savefig(folder / "features.png", dpi=110)
    n_recovered = sum(place is not None for place in places)
    return (
        f"{fit.summary()}\n\nFound {n_recovered} of the {len(pairs)} planted pairs exactly. "
        f"The picture is {folder / 'features.png'}."
    )


def _cropped(image: np.ndarray) -> set[tuple[int, ...]]:
    """The coordinates of an image's pixels that are on, from the corner of their bounding box.

    Two images give the same set if one is only a shift of the other.
    """
    points = np.argwhere(image)
    return {tuple(point) for point in points - points.min(0, initial=max(image.shape))}
