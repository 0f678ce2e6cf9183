"""How well the supervised models retrieve, and what they cost.

python -m benchmarks.hashing rivals mnist.npz      30 rows a class, beside other hashes
python -m benchmarks.hashing images mnist.npz      the LGM on the same rows, as square images
python -m benchmarks.hashing weights mnist.npz     learned weights, used and ignored
python -m benchmarks.hashing unseen mnist.npz      retrieval among classes never trained on
python -m benchmarks.hashing batches mnist.npz     three updates, beside one fresh fit
python -m benchmarks.hashing growth mnist.npz      10,000 rows, beside kernel SDH
python -m benchmarks.hashing memory mnist.npz      100,000 rows
python -m benchmarks.hashing search mnist.npz      a million codes, with and without faiss

The file holds X and y.
"""

import argparse
import functools
import math
import resource
import time
from unittest import mock

import faiss
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import ibpzoo as ibp
from benchmarks.rival_hashes import classifier, itq, lsh, sdh
from ibpzoo.experiments.retrieval import accuracies, hamming, mean_average_precision, ranked

RIVALS = {
    "LSH": lsh,
    "ITQ": itq,
    "SDH, linear": functools.partial(sdh, kernel=False),
    "SDH, kernel": functools.partial(sdh, kernel=True),
}

QUICK = {"draws": 50, "chains": 2}
"""The code rests on posterior means, which need few draws."""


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
    fit = ibp.fit(ibp.SupervisedProbitIBP(), X[train], labels=y[train], seed=seed, **QUICK)
    bits = fit.n_features
    encoders = {name: rival(X[train], y[train], bits, rng) for name, rival in RIVALS.items()}
    encoders |= {"classifier": classifier(X[train], y[train], fit.model.basis), "LPM": fit.hash}
    yield {"method": "raw", **measures(cdist(X[test], X[train]), y[train], y[test], rng)}
    for name, encode in encoders.items():
        codes = encode(X[train])
        found = measures(hamming(encode(X[test]), codes), y[train], y[test], rng)
        yield {"method": name, "bits": codes.shape[1], **found}
    labelled = encoders["classifier"](X[test]).argmax(1) == y[test]
    yield {"method": "classifier, with true labels stored", "1-NN": 100 * labelled.mean()}


def images(X, y, seed):
    rng, side = np.random.default_rng(seed), math.isqrt(X.shape[1])
    (train, test), X = split(y, rng), X.reshape(len(X), side, side)
    model = ibp.SupervisedGaussianIBP()
    fit = ibp.fit(model, X[train], labels=y[train], draws=50, chains=1, seed=seed)
    found = measures(hamming(fit.hash(X[test]), fit.hash(X[train])), y[train], y[test], rng)
    yield {"method": "LGM, as images", "bits": fit.n_features, **found}


def weights(X, y, seed):
    train, test = split(y, np.random.default_rng(seed))
    poster = {"kernel": "linear", "decoder": "probit", "strength": 1.0, "coefficient_scale": None}
    for name, settings in {"learned weights": {}, "the poster's settings": poster}.items():
        model = ibp.SupervisedProbitIBP(weights=None, **settings)
        fit = ibp.fit(model, X[train], labels=y[train], draws=200, chains=2, seed=seed)
        found = {
            way: 100 * np.mean(y[train][fit.nearest(X[test], 1, weighted=on)[1][:, 0]] == y[test])
            for way, on in {"weighted": True, "unweighted": False}.items()
        }
        yield {"method": name, "bits": fit.n_features, **found}


def unseen(X, y, seed):
    """Three tenths of the classes are never trained on, and are searched among themselves."""
    rng = np.random.default_rng(seed)
    (train, test), order = split(y, rng), rng.permutation(y.max() + 1)
    seen = np.isin(y, order[: round(0.7 * len(order))])
    rows = train[seen[train]]
    fits = {
        name: ibp.fit(model, X[rows], labels=y[rows], seed=seed, **QUICK)
        for name, model in {
            "LPM": ibp.SupervisedProbitIBP(),
            "LPM, neighbourhood=0": ibp.SupervisedProbitIBP(neighbourhood=0),
        }.items()
    }
    encoders = {name: fit.hash for name, fit in fits.items()}
    encoders |= {"ITQ": itq(X[rows], None, fits["LPM"].n_features, rng), "raw": None}
    for name, encode in encoders.items():
        result = {"method": name, "bits": encode(X[:1]).shape[1] if encode else np.nan}
        for kind, chosen in {"seen": seen, "unseen": ~seen}.items():
            held, asked = train[chosen[train]], test[chosen[test]]
            far = hamming(encode(X[asked]), encode(X[held])) if encode else cdist(X[asked], X[held])
            found = measures(far, y[held], y[asked], rng)
            result |= {f"{kind} {measure}": value for measure, value in found.items()}
        yield result


def batches(X, y, seed):
    """Two fifths of the classes come first, and then a fifth in each of three updates."""
    rng = np.random.default_rng(seed)
    (train, test), order = split(y, rng), rng.permutation(y.max() + 1)
    parts = np.split(order, np.round(len(order) * np.array([2, 3, 4]) / 5).astype(int))
    first, *later = arrivals = [train[np.isin(y[train], own)] for own in parts]
    fits = [ibp.fit(ibp.SupervisedProbitIBP(), X[first], labels=y[first], seed=seed, **QUICK)]
    for rows in later:
        fits.append(fits[-1].update(X[rows], y[rows], seed=seed))
    held, fit, bits = np.concatenate(arrivals), fits[-1], [own.hash(X[test]) for own in fits]
    changed = sum((bits[-1][:, : own.shape[1]] != own).sum() for own in bits)
    fresh = ibp.fit(ibp.SupervisedProbitIBP(), X[held], labels=y[held], seed=seed, **QUICK)
    database, everything = fit.hash(X[held]), len(held)
    index = faiss.IndexBinaryFlat(8 * ibp.pack(database).shape[1])
    index.add(ibp.pack(database))
    for name, (own, (far, positions)) in {
        "one fresh fit": (fresh, fresh.nearest(X[test], everything)),
        "updated, with the stored codes": (fit, fit.nearest(X[test], everything)),
        "updated, all hashed again": (fit, fit.nearest(X[test], everything, database=database)),
        "the same, in faiss": (fit, index.search(ibp.pack(bits[-1]), everything)),
    }.items():
        distances = np.take_along_axis(far, positions.argsort(1), 1)
        right = y[held][ranked(distances, 1, rng)[:, 0]] == y[test]
        ages = {"first": parts[0], "added": np.concatenate(parts[1:]), "last": parts[-1]}
        found = {age: 100 * right[np.isin(y[test], own)].mean() for age, own in ages.items()}
        found["mAP"] = mean_average_precision(distances, y[test, None] == y[held])
        yield {"method": name, "bits": len(own.bit_weights), **found, "bits changed": changed}


def growth(X, y, seed, rows=10_000):
    """A default fit, once compiled, beside kernel SDH. At least 1,000 rows are left as queries."""
    rng = np.random.default_rng(seed)
    test, train = np.split(rng.permutation(len(X))[: rows + 1000], [1000])
    model, began = ibp.SupervisedProbitIBP(), time.perf_counter()
    fit = ibp.fit(model, X[train], labels=y[train], seed=seed)
    middle = time.perf_counter()
    rival = sdh(X[train], y[train], fit.n_features, rng, kernel=True)
    seconds = {"LPM": middle - began, "SDH, kernel": time.perf_counter() - middle}
    encoders = {"LPM": fit.hash, "SDH, kernel": rival}
    encoders["classifier"] = classifier(X[train], y[train], fit.model.basis)
    for name, encode in encoders.items():
        codes = encode(X[train])
        found = measures(hamming(encode(X[test]), codes), y[train], y[test], rng)
        own = {"draws": fit._run.made, "converged": fit.converged} if name == "LPM" else {}
        yield {
            "method": name,
            "rows": len(train),
            "bits": codes.shape[1],
            "s": seconds.get(name),
            **found,
            **own,
        }


def memory(X, y, seed):
    """The peak for 100,000 rows, which are the file's with a little noise, in a short run."""
    rng = np.random.default_rng(seed)
    rows, began = rng.integers(len(X), size=100_000), time.perf_counter()
    many = X.astype(np.float32)[rows]
    many *= rng.uniform(0.9, 1.1, (len(rows), 1)).astype(np.float32)
    fit = ibp.fit(ibp.SupervisedProbitIBP(), many, labels=y[rows], warmup=8, draws=2, seed=seed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    yield {"method": "LPM", "bits": fit.n_features, "GB": peak, "s": time.perf_counter() - began}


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
    tasks = {
        task.__name__: task
        for task in (rivals, images, weights, unseen, batches, growth, memory, search)
    }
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
