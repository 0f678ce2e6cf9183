"""Clusters in the plane, hashed by both supervised models.

The poster shows such a study only as a figure, so this design is ours. Each class is two clusters
that lie far apart, so neighbours by label are not neighbours by distance. In one layout straight
lines part the classes, and in the other none does.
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

CLASSES = 4
"""How many classes there are. Each is two clusters."""

ROWS = 20
"""How many training points each cluster has. It has as many queries."""

SPREAD = 0.1
"""The standard deviation of a cluster's points about its centre."""

BITS = 4
"""The most bits that a hash code may have."""

DRAWS = 500
"""How many posterior draws each fit takes, by default."""

_CLUSTERS = np.arange(2 * CLASSES)
_ANGLES = np.pi * _CLUSTERS / CLASSES
LAYOUTS = {
    "stripes": np.c_[1.6 * (_CLUSTERS // CLASSES) - 0.8, 0.6 * (_CLUSTERS % CLASSES) - 0.9],
    "ring": np.c_[np.cos(_ANGLES), np.sin(_ANGLES)],
}
"""The clusters' centres. Cluster c is of class c % CLASSES."""

MODELS = {
    "LGM": ibp.SupervisedGaussianIBP(max_features=BITS),
    "linear LPM": ibp.SupervisedProbitIBP(kernel="linear", max_features=BITS),
    "LPM": ibp.SupervisedProbitIBP(max_features=BITS),
}


def run_synthetic_hashing(folder: Path, *, seed: int = 0, draws: int = DRAWS) -> str:
    """Hash clusters in the plane with each supervised model, and return the report to print.

    A table of retrieval accuracy, pictures of the bits and the report are written to ``folder``.
    ``draws`` is how many posterior draws each fit takes.
    """
    at_least(0, seed=seed)
    at_least(1, draws=draws)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    records = []
    y = np.repeat(_CLUSTERS % CLASSES, ROWS)
    for layout, centres in LAYOUTS.items():
        X, queries = rng.normal(np.repeat(centres, ROWS, 0), SPREAD, (2, len(y), 2))
        fits = {
            name: ibp.fit(model, X, labels=y, draws=draws, seed=seed)
            for name, model in MODELS.items()
        }
        bit_maps(fits, X, y).savefig(folder / f"bits-{layout}.png", dpi=110)
        distances = {name: hamming(fit.hash(queries), fit.hash(X)) for name, fit in fits.items()}
        for name, method_distances in {**distances, "Euclidean": cdist(queries, X)}.items():
            bits = fits[name].n_features if name in fits else 0
            accuracy = accuracies(y[ranked(method_distances, 1, rng)], y, [1])[0]
            records.append(
                (
                    layout,
                    name,
                    bits,
                    accuracy,
                    mean_average_precision(method_distances, y[:, None] == y),
                )
            )
    table = pd.DataFrame(records, columns=["layout", "method", "bits", "1-NN accuracy", "mAP"])
    table.to_csv(folder / "table.csv", index=False, float_format="%.2f")
    report = (
        f"synthetic-hashing, with seed {seed}: {CLASSES} classes, each of two clusters far apart.\n"
        "The poster shows its version only as a figure, so this design is ours.\n\n"
        + table.to_string(index=False, float_format="{:.1f}".format)
    )
    (folder / "report.txt").write_text(report + "\n", encoding="utf-8")
    return f"{report}\n\nThe table and the pictures of the bits are in {folder}."
