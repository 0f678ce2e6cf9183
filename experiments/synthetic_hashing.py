"""Clusters in the plane, hashed by both supervised models.

The poster shows such a study only as a figure, so this design is ours. Each class is two clusters
on opposite sides of a ring: neighbours by label are not neighbours by distance, and no straight
line parts one class from the rest.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import ibpzoo as ibp

from .figures import bit_maps
from .inputs import at_least
from .retrieval import accuracies, hamming, mean_average_precision, ranked

CLASSES, ROWS, SPREAD, BITS, DRAWS = 4, 20, 0.13, 6, 500

MODELS = {
    "LPM": ibp.SupervisedProbitIBP(max_features=BITS),
    "linear LPM": ibp.SupervisedProbitIBP(kernel="linear", max_features=BITS, strength=1.0),
    "LGM": ibp.SupervisedGaussianIBP(max_features=BITS, strength=1.0),
}
"""The last two cannot keep a class to one code, so a strength of 1 lets their codes follow X."""


def clusters(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points, and their classes."""
    cluster = np.repeat(np.arange(2 * CLASSES), ROWS)
    angles = np.pi * cluster / CLASSES
    centres = np.stack([np.cos(angles), np.sin(angles)], 1)
    return rng.normal(centres, SPREAD), cluster % CLASSES


def run_synthetic_hashing(folder: Path, *, seed: int = 0, draws: int = DRAWS) -> str:
    """Write the fits, a table and a picture of the bits to a folder, and return what to print."""
    at_least(0, seed=seed)
    at_least(1, draws=draws)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    (X, y), (queries, truth) = clusters(rng), clusters(rng)
    fits = {name: ibp.fit(m, X, labels=y, draws=draws, seed=seed) for name, m in MODELS.items()}
    distances = {name: hamming(fit.hash(queries), fit.hash(X)) for name, fit in fits.items()}
    table = pd.DataFrame.from_dict(
        {
            name: (
                fits[name].n_features if name in fits else 0,
                *accuracies(y[ranked(far, 1, rng)], truth, [1]),
                mean_average_precision(far, truth[:, None] == y),
            )
            for name, far in (distances | {"Euclidean": cdist(queries, X)}).items()
        },
        orient="index",
        columns=["bits", "1-NN accuracy", "mean average precision"],
    )
    for name, fit in fits.items():
        fit.save(folder / f"{name.lower().replace(' ', '-')}.nc")
    table.rename_axis("method").to_csv(folder / "table.csv", float_format="%.2f")
    bit_maps(fits, X, y).savefig(folder / "bits.png", dpi=110)
    report = (
        f"synthetic-hashing, with seed {seed}: {CLASSES} classes, each two opposite clusters on a "
        "ring.\nThe poster shows its version only as a figure, so this design is ours.\n\n"
        + table.to_string(float_format="{:.1f}".format)
    )
    (folder / "report.txt").write_text(report + "\n", encoding="utf-8")
    return f"{report}\n\nThe fits, the table and a picture of the bits are in {folder}."
