"""What each reading of the supervised IBP poster is worth, changed one at a time.

python -m benchmarks.poster_readings FILE.npz [--seeds 8] [--first-seed 0]

The file is as for ``ibpzoo experiment hash-extension``. Each figure is the accuracy in % for five
new classes, as a mean over the seeds and the poster's four k.
"""

import argparse
import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ibpzoo as ibp
from ibpzoo.experiments.corpus import read_corpus
from ibpzoo.experiments.hash_extension import CHAINS, DRAWS, KS, MODELS, refinement
from ibpzoo.experiments.retrieval import accuracies

LGM, LPM = MODELS["paper"]["LGM"], MODELS["paper"]["LPM"]

READINGS = {
    "LGM": (LGM, True),
    "LGM, least squares": (dataclasses.replace(LGM, decoder="least-squares"), True),
    "LGM, columns not standardised": (LGM, False),
    "LPM": (LPM, True),
    "LPM, 30 triplets a row": (dataclasses.replace(LPM, triplets_per_row=30), True),
    "LPM, coefficient_scale=4": (dataclasses.replace(LPM, coefficient_scale=4.0), True),
}
"""Each has a model, and whether the columns are standardised."""


def measured(corpus, seed):
    X, y, base = refinement(corpus, 5, np.random.default_rng([seed, 5]))
    for name, (model, standardised) in READINGS.items():
        spread = np.where(X[0].std(0) > 0, X[0].std(0), np.inf) if standardised else 1
        train, queries = ((rows - X[0].mean(0)) / spread for rows in X)
        if name.startswith("LGM"):  # one noise for all the columns
            train, queries = train[:, None], queries[:, None]
        run = {"draws": DRAWS, "chains": CHAINS, "seed": seed, "progress": False}
        fit = ibp.fit(model, train, labels=y[0], base_codes=base[0], **run)
        for search, options in {
            "inferred Z": {},
            "hashed again": {"database": fit.hash(train, base[0])},
            "unweighted": {"weighted": False},
        }.items():
            positions = fit.nearest(queries, KS[-1], base_codes=base[1], **options)[1]
            yield name, search, np.mean(accuracies(y[0][positions], y[1], KS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    corpus = read_corpus(options.file)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    lines = [line for seed in seeds for line in measured(corpus, seed)]
    table = pd.DataFrame(lines, columns=["reading", "search", "accuracy"])
    print(table.pivot_table("accuracy", "reading", "search", sort=False).round(1).to_string())


if __name__ == "__main__":
    main()
