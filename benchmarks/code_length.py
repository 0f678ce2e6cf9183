"""How many bits the posterior gives to planted classes, under the poster's settings.

python -m benchmarks.code_length [--classes 2 4 8 16] [--seeds 3] [--first-seed 100]

Each chain searches from a random code of its own, of up to twice as many bits as there are classes.
"""

import argparse
import itertools
import warnings

import numpy as np

import ibpzoo as ibp
from ibpzoo.experiments.hash_extension import MODELS

ROWS, COLUMNS = 240, 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The fit did not converge")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print("model, classes, seed, bits reported, each chain's median number of bits in use")
    for name, classes, seed in itertools.product(MODELS["paper"], options.classes, seeds):
        rng = np.random.default_rng([seed, classes])
        y = np.arange(ROWS) % classes
        X = rng.normal(2 * rng.normal(size=(classes, COLUMNS))[y])
        fit = ibp.fit(MODELS["paper"][name], X, labels=y, draws=100, seed=seed, progress=False)
        in_use = np.median(fit.posterior["Z"].values.any(2).sum(-1), 1)
        print(name, classes, seed, fit.n_features, in_use, sep=", ", flush=True)


if __name__ == "__main__":
    main()
