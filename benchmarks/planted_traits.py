"""Made-up questionnaires whose traits are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class PlantedTraits(NamedTuple):
    table: pd.DataFrame
    loadings: np.ndarray
    correlations: np.ndarray
    scores: np.ndarray


def planted_traits(rng, rows=500, levels=5, cross_loadings=0, traits=4, items=5):
    """Traits that correlate up to 0.6, each with its own items, some of which are reversed.

    An answer has so many ``levels``, or with None is a number. ``cross_loadings`` items have a
    loading of 0.35 on a second trait.
    """
    general = np.sqrt(0.6) * np.r_[1, 1, rng.uniform(0, 1, traits - 2)]
    correlations = np.outer(general, general) + np.diag(1 - general**2)
    columns = traits * items
    key = np.arange(columns) // items
    loadings = np.eye(traits)[key] * rng.uniform(0.55, 0.8, (columns, 1))
    for trait in range(cross_loadings):
        loadings[trait * items, [trait, (trait + 2) % traits]] = 0.55, 0.35
    loadings *= rng.choice([1, 1, -1], (columns, 1))
    uniqueness = 1 - (loadings @ correlations * loadings).sum(1)
    scores = rng.multivariate_normal(np.zeros(traits), correlations, rows)
    answers = scores @ loadings.T + np.sqrt(uniqueness) * rng.normal(size=(rows, columns))
    if levels:
        shifted = answers + rng.uniform(-0.4, 0.4, columns)
        answers = 1 + np.digitize(shifted, np.linspace(-1.2, 1.2, levels - 1))
    names = [f"{'abcdefghijkl'[trait]}{j % items}" for j, trait in enumerate(key)]
    return PlantedTraits(pd.DataFrame(answers, columns=names), loadings, correlations, scores)
