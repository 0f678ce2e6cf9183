"""The estimator of ``score`` against the exact sum, on new rows and under the same 16 draws.

python -m benchmarks.score_error [FILE.npz ...]
"""

import argparse
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import ibpzoo as ibp
from ibpzoo.analysis import scoring
from ibpzoo.engines.explainers import particles
from ibpzoo.experiments.paper import bars


def compare(name, model, training, new):
    fit = ibp.fit(model, training, draws=50, seed=0, progress=False)
    scores = []
    for cells in 2**26, 1:
        with (
            mock.patch.multiple(particles, EXACT_CELLS=cells, EXACT_WORK=1, PARTICLE_WORK=1),
            mock.patch.multiple(scoring, MOST_EFFORT=1, AIM=-1),
        ):
            scores.append(
                scoring.score(fit._run, fit._matched(new, {}).unnamed, training=None).values
            )
    errors = scores[1] - scores[0]
    print(
        f"{name:14}{fit.n_features:3} features; error in nats: mean {errors.mean():+.3f}, "
        f"sd {errors.std():.3f}, worst {errors[np.abs(errors).argmax()]:+.3f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=".npz files with an array X")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The truncation binds")
    shown = bars()
    sideways = ibp.Translations(axes=1)
    model = ibp.TransformedIBP(ibp.NoisyOr(0.99, 0.05, 0.4), sideways, alpha=0.8, max_features=2)
    compare("two bars", model, shown.training["separate"], shown.test)
    for path in options.files:
        X = np.random.default_rng(0).permutation(np.load(path)["X"])
        compare(path.stem, ibp.IBP(max_features=14), X[:500], X[500:700])


if __name__ == "__main__":
    main()
