"""Parts that occur many times: how well they are found, and how long that takes.

    python -m benchmarks.repeats planted [--seeds 0 1 2] [--samples 200000] [--peer]
    python -m benchmarks.repeats shapes FILE.npz [--seeds ...]
    python -m benchmarks.repeats sizes

Times are of whole default fits and their ``occurrences``. The first of a run includes compiling.
"""

from __future__ import annotations

import argparse
import resource
import time
import warnings

import numpy as np
import pandas as pd

import ibpzoo as ibp
from benchmarks import recordings


def found_in(X, shape, seed, amplitudes=None, **settings):
    """The fit, its occurrences, and the seconds that both took."""
    model = ibp.TransformedIBP(
        None, ibp.Translations(edges="clip"), shape, repeats=True, amplitudes=amplitudes
    )
    began = time.perf_counter()
    fit = ibp.fit(model, X, seed=seed, **settings)
    return fit, fit.occurrences(), time.perf_counter() - began


def planted(options):
    for seed in options.seeds:
        truth = recordings.planted(np.random.default_rng(seed), options.samples)
        fit, table, seconds = found_in(truth.X, 50, seed, "positive")
        f1 = recordings.f1_of_events(table["feature"].values, table["x"].values, truth)
        print(f"seed {seed}: {_state(fit)}, F1 {f1:.4f}, {seconds:.0f} s", flush=True)
        if options.peer:
            from benchmarks.rival_dictionaries import compare

            compare(truth, 50, seed)


def shapes(options):
    data = np.load(options.file)
    X, (kind, top, left) = data["X"], np.moveaxis(data["places"].astype(int), -1, 0)
    true = pd.DataFrame({"row": np.arange(len(X)).repeat(kind.shape[1]), "kind": kind.ravel()})
    true = true.assign(top=top.ravel(), left=left.ravel())
    for seed in options.seeds:
        fit, table, seconds = found_in(X, tuple(options.shape), seed, draws=options.draws)
        # Each true shape is paired with one feature, at its commonest offset.
        pairs = true.reset_index().merge(table, on="row")
        pairs = pairs.assign(down=pairs["y"] - pairs["top"], across=pairs["x"] - pairs["left"])
        hits = pairs.groupby(["kind", "feature", "down", "across"])["index"].nunique()
        share = hits.groupby("kind").max().sum() / len(true)
        pixels = sorted((fit.features.values > 0.5).sum((1, 2)).tolist())
        print(
            f"seed {seed}: {_state(fit)}, of {pixels} pixels, {share:.2%} placed exactly, "
            f"{len(table):,} occurrences, {seconds:.0f} s",
            flush=True,
        )


def sizes(options):
    """A short run of one chain, so that each size does about the same work for each value."""
    rng, settings = np.random.default_rng(0), {"chains": 1, "warmup": 48, "draws": 10}
    for side in options.sides:
        if options.images:
            X, shape = recordings.field(rng, side), (9, 9)
        else:
            X, shape = recordings.planted(np.random.default_rng(0), side**2).X, 50
        found_in(X, shape, 0, "positive", chains=1, warmup=2, draws=1)
        fit, table, seconds = found_in(X, shape, 0, "positive", **settings)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{X.shape[1:]}: {fit.n_features} features, {len(table):,} occurrences, "
            f"{seconds:.0f} s, {peak:.2f} GB",
            flush=True,
        )


def _state(fit):
    return f"{fit.n_features} features, {'' if fit.converged else 'not '}converged"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("planted", "shapes", "sizes"))
    parser.add_argument("file", nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--samples", type=int, default=200_000)
    parser.add_argument("--shape", type=int, nargs=2, default=[9, 15])
    parser.add_argument("--draws", type=int, help="for shapes")
    parser.add_argument("--sides", type=int, nargs="+", default=[500, 1000])
    parser.add_argument("--images", action="store_true")
    parser.add_argument("--peer", action="store_true", help="also run SPORCO")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    globals()[options.task](options)


if __name__ == "__main__":
    main()
