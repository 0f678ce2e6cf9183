"""How well the supervised models retrieve, and what they cost.

python -m benchmarks.hashing rivals mnist.npz      30 rows a class, beside other hashes
python -m benchmarks.hashing images mnist.npz      the LGM on the same rows, as square images
python -m benchmarks.hashing weights mnist.npz     learned weights, used and ignored
python -m benchmarks.hashing batches mnist.npz     three extensions in a row
python -m benchmarks.hashing growth mnist.npz      ten times the rows
python -m benchmarks.hashing search mnist.npz      a million codes, with and without faiss

The file holds X and y.
"""

import argparse
import functools
import math
import time
from unittest import mock

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import ibpzoo as ibp
from benchmarks.rival_hashes import itq, lsh, sdh
from ibpzoo.experiments.retrieval import accuracies, hamming, mean_average_precision, ranked

RIVALS = {
    "LSH": lsh,
    "ITQ": itq,
    "SDH, linear": functools.partial(sdh, kernel=False),
    "SDH, kernel": functools.partial(sdh, kernel=True),
}


def split(y, rng, train=30, test=200):
    """Training rows and queries, so many of each class."""
    rows = [rng.permutation(np.flatnonzero(y == c)) for c in np.unique(y)]
    return np.r_[*(r[:train] for r in rows)], np.r_[*(r[train : train + test] for r in rows)]


def measures(distances, known, truth, rng):
    return {
        "1-NN": accuracies(known[ranked(distances, 1, rng)], truth, [1])[0],
        "mAP": mean_average_precision(distances, truth[:, None] == known),
    }


def rivals(X, y, seed):
    rng = np.random.default_rng(seed)
    train, test = split(y, rng)
    fit = ibp.fit(ibp.SupervisedProbitIBP(), X[train], labels=y[train], seed=seed)
    bits = fit.n_features
    lgm = ibp.SupervisedGaussianIBP(max_features=bits)
    encoders = {name: rival(X[train], y[train], bits, rng) for name, rival in RIVALS.items()}
    encoders["LGM"] = ibp.fit(lgm, X[train], labels=y[train], draws=50, chains=1, seed=seed).hash
    encoders["LPM"] = fit.hash
    yield {"method": "raw", **measures(cdist(X[test], X[train]), y[train], y[test], rng)}
    for name, encode in encoders.items():
        codes = encode(X[train])
        found = measures(hamming(encode(X[test]), codes), y[train], y[test], rng)
        verdict = {"converged": fit.converged} if name == "LPM" else {}
        yield {"method": name, "bits": codes.shape[1], **found, **verdict}


def images(X, y, seed):
    rng, side = np.random.default_rng(seed), math.isqrt(X.shape[1])
    (train, test), X = split(y, rng), X.reshape(len(X), side, side)
    model = ibp.SupervisedGaussianIBP()
    fit = ibp.fit(model, X[train], labels=y[train], draws=50, chains=1, seed=seed)
    found = measures(hamming(fit.hash(X[test]), fit.hash(X[train])), y[train], y[test], rng)
    yield {"method": "LGM, as images", "bits": fit.n_features, **found}


def weights(X, y, seed):
    train, test = split(y, np.random.default_rng(seed))
    poster = {"kernel": "linear", "decoder": "probit", "strength": 1.0}
    for name, settings in {"learned weights": {}, "the poster's settings": poster}.items():
        model = ibp.SupervisedProbitIBP(weights=None, **settings)
        fit = ibp.fit(model, X[train], labels=y[train], draws=200, chains=2, seed=seed)
        found = {
            way: 100 * np.mean(y[train][fit.nearest(X[test], 1, weighted=on)[1][:, 0]] == y[test])
            for way, on in {"weighted": True, "unweighted": False}.items()
        }
        yield {"method": name, "bits": fit.n_features, **found}


def batches(X, y, seed):
    """Two fifths of the classes come first, and a fifth in each batch, with 10 rows of each old."""
    rng = np.random.default_rng(seed)
    train, test = split(y, rng)
    order = rng.permutation(np.unique(y))
    ends = np.round(len(order) * np.array([0, 2, 3, 4, 5]) / 5).astype(int)
    rows, fits, codes = np.r_[train, test], [], None
    for step in range(4):
        old, new = order[: ends[step]], order[ends[step] : ends[step + 1]]
        chosen = np.flatnonzero(np.isin(y[train], new))
        for c in old:
            chosen = np.r_[chosen, rng.choice(np.flatnonzero(y[train] == c), 10, replace=False)]
        base = None if codes is None else codes[chosen]
        given = {"labels": y[rows[chosen]], "base_codes": base, "seed": seed}
        fits.append(ibp.fit(ibp.SupervisedProbitIBP(), X[rows[chosen]], **given))
        before, codes = codes, None
        for fit in fits:  # from X alone, as for an item that was never hashed
            codes = fit.hash(X[rows], codes)
        result = {"method": f"step {step}", "bits": codes.shape[1]}
        held = np.isin(y[train], np.r_[old, new])
        compared = {"": (hamming, codes), " before": (hamming, before), " raw": (cdist, X[rows])}
        for age, classes in {"old": old, "new": new}.items():
            asked = np.isin(y[test], classes)
            for suffix, (distance, points) in compared.items():
                if asked.any() and points is not None:
                    far = distance(points[len(train) :][asked], points[: len(train)][held])
                    result[age + suffix] = measures(far, y[train][held], y[test][asked], rng)[
                        "1-NN"
                    ]
        if before is not None:
            result["bits changed"] = (codes[:, : before.shape[1]] != before).sum()
        yield result


def growth(X, y, seed):
    """The time of a default fit, and of 20 more draws once they are compiled."""
    order = np.random.default_rng(seed).permutation(len(X))
    for n in len(X) // 10, len(X):
        began = time.perf_counter()
        fit = ibp.fit(ibp.SupervisedProbitIBP(), X[order[:n]], labels=y[order[:n]], seed=seed)
        result = {"method": f"{n:,} rows", "bits": fit.n_features, "converged": fit.converged}
        result |= {"fit, s": time.perf_counter() - began, "triplets": len(fit.triplets)}
        result["draws"], times = fit._run.draws.made, []
        for draws in 1, 21:
            began = time.perf_counter()
            fit.sample_more(draws)
            times.append(time.perf_counter() - began)
        yield {**result, "sweep of 4 chains, ms": 1000 * (times[1] - times[0]) / 20}


def search(X, y, seed):
    rng = np.random.default_rng(seed)
    train, test = split(y, rng)
    fit = ibp.fit(ibp.SupervisedProbitIBP(), X[train], labels=y[train], draws=50, seed=seed)
    database, results = rng.random((10**6, fit.n_features)) < 0.5, []
    for name, large in {"faiss": 0, "NumPy": np.inf}.items():
        with mock.patch("ibpzoo.hashing.neighbours.LARGE", large):
            began = time.perf_counter()
            results.append(fit.nearest(X[test[:500]], 10, database=database)[0])
        yield {"method": name, "bits": fit.n_features, "seconds": time.perf_counter() - began}
    np.testing.assert_array_equal(*results)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    tasks = {task.__name__: task for task in (rivals, images, weights, batches, growth, search)}
    parser.add_argument("task", choices=tasks)
    parser.add_argument("file")
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    options = parser.parse_args()
    with np.load(options.file) as content:
        X = content["X"].reshape(len(content["X"]), -1).astype(float)
        y = np.unique(content["y"], return_inverse=True)[1]
    seeds = range(options.first, options.first + options.seeds)
    lines = pd.DataFrame(line for seed in seeds for line in tasks[options.task](X, y, seed))
    by_method = lines.set_index("method").astype(float).groupby("method", sort=False)
    print(by_method.mean().round(2).to_string())
    if len(seeds) > 1:
        print("Standard deviations:", by_method.std().round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
