"""The supervised IBP poster's study: new classes arrive, and an attribute code is extended."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from tqdm.auto import tqdm

import ibpzoo as ibp
from ibpzoo.system.errors import InputError

from . import dd_ibp
from .corpus import Corpus, digits, read_corpus
from .figures import accuracy_chart
from .inputs import at_least, one_of
from .retrieval import accuracies, hamming, ranked

KS = (1, 3, 15, 30)
ROWS = 30
"""Of each new class, to train on. As many again are the queries."""

REPEATS, DRAWS, CHAINS = 5, 200, 2

BASELINE_BITS = 32
"""The IBP's truncation, and the number of features with which the dd-IBP starts."""

DECAY = 5.0
"""The dd-IBP's decay is exp(-DECAY · d / mean d)."""

_POSTER: dict[str, Any] = {"weights": None, "strength": 1.0}
SETTINGS = {
    "default": {"LGM": ibp.SupervisedGaussianIBP(), "LPM": ibp.SupervisedProbitIBP()},
    "paper": {
        "LGM": ibp.SupervisedGaussianIBP(decoder="least-squares", **_POSTER),
        "LPM": ibp.SupervisedProbitIBP(kernel="linear", decoder="probit", **_POSTER),
    },
}


class Refinement(NamedTuple):
    """The new classes' rows. In each pair, the training rows come before the queries."""

    X: tuple[np.ndarray, np.ndarray]
    y: tuple[np.ndarray, np.ndarray]
    base: tuple[np.ndarray, np.ndarray]


def refinement(corpus: Corpus, classes: int, rng: np.random.Generator) -> Refinement:
    """Draw the new classes, and hash them by the attribute classifiers of all the others."""
    from sklearn.linear_model import LogisticRegression

    new = rng.choice(_large_classes(corpus), classes, replace=False)
    rows = [rng.choice(np.flatnonzero(corpus.y == c), 2 * ROWS, replace=False) for c in new]
    train = np.array(rows)[:, :ROWS].ravel()
    test = np.array(rows)[:, ROWS:].ravel()
    old = ~np.isin(corpus.y, new)
    spread = corpus.X[old].std(0)
    X = (corpus.X - corpus.X[old].mean(0)) / np.where(spread > 0, spread, np.inf)
    known = X[old]
    bits = np.empty((2 * len(train), corpus.attributes.shape[1]), bool)
    for bit, has in enumerate(corpus.attributes[corpus.y[old]].T):
        bits[:, bit] = has[0]  # an attribute that all the old classes share teaches nothing
        if has.any() and not has.all():
            classifier = LogisticRegression(solver="newton-cholesky").fit(known, has)
            bits[:, bit] = classifier.predict(X[np.r_[train, test]])
    return Refinement(
        (corpus.X[train], corpus.X[test]),
        (corpus.y[train], corpus.y[test]),
        (bits[: len(train)], bits[len(train) :]),
    )


def compare(
    corpus: Corpus, classes: int, seed: int, settings: str = "default", draws: int = DRAWS
) -> pd.DataFrame:
    """Every method's accuracy for each k, and its number of new bits, on one draw of classes."""
    rng = np.random.default_rng([seed, classes])
    X, y, base = refinement(corpus, classes, rng)
    found = {}
    bits = {}

    def search(name: str, new: Sequence[np.ndarray]) -> None:
        database, queries = (np.hstack(parts) for parts in zip(base, new, strict=True))
        found[name], bits[name] = ranked(hamming(queries, database), KS[-1], rng), new[0].shape[1]

    search("Hash", [old[:, :0] for old in base])
    plain = [(rows - X[0].mean(0)) / (X[0] - X[0].mean(0)).std() for rows in X]
    for name, (z, features) in _baselines(plain[0], y[0], draws, seed).items():
        search(name, [_decode(rows, z, features, settings) for rows in plain])
    for name, model in SETTINGS[settings].items():
        options: Any = {"draws": draws, "chains": CHAINS, "seed": seed, "progress": False}
        fit = ibp.fit(model, X[0], labels=y[0], base_codes=base[0], **options)
        found[name], bits[name] = fit.nearest(X[1], KS[-1], base_codes=base[1])[1], fit.n_features
    name = "Bayesian averaging"
    found[name], bits[name] = (
        fit.nearest(X[1], KS[-1], base_codes=base[1], average=True)[1],
        bits["LPM"],
    )
    found["Reference"], bits["Reference"] = ranked(cdist(X[1], X[0]), KS[-1], rng), 0
    lines = [
        (classes, seed, name, bits[name], k, accuracy)
        for name, positions in found.items()
        for k, accuracy in zip(KS, accuracies(y[0][positions], y[1], KS), strict=True)
    ]
    return pd.DataFrame(lines, columns=["classes", "seed", "method", "new_bits", "k", "accuracy"])


def run_hash_extension(
    folder: Path,
    *,
    seed: int = 0,
    settings: str = "default",
    draws: int = DRAWS,
    data: Path | None = None,
    repeats: int = REPEATS,
    classes: Sequence[int] | None = None,
) -> str:
    """Write each repeat's results, the table and a chart to a folder, and return what to print."""
    at_least(0, seed=seed)
    at_least(1, draws=draws, repeats=repeats)
    one_of("hash-extension", settings, SETTINGS)
    corpus = digits() if data is None else read_corpus(data)
    most = min(len(_large_classes(corpus)), len(set(corpus.y)) - 2)
    classes = list(dict.fromkeys(classes or ((3, 5) if data is None else (5, 10))))
    if not 2 <= min(classes) <= max(classes) <= most:
        raise InputError(
            f"Cannot draw {' and '.join(map(str, classes))} new classes from {corpus.name}. Each "
            f"needs {2 * ROWS} rows, and two must stay old, which allows {max(most, 0)}. Give "
            "--classes a number from 2 to that, or give more data."
        )
    folder.mkdir(parents=True, exist_ok=True)
    done = []
    for count, repeat in tqdm(list(itertools.product(classes, range(repeats))), disable=None):
        done.append(compare(corpus, count, seed + repeat, settings, draws))
        pd.concat(done).to_csv(folder / "repeats.csv", index=False, float_format="%.2f")
    results = pd.concat(done)
    table = results.groupby(["classes", "k", "method"], sort=False)["accuracy"].agg(["mean", "std"])
    table.to_csv(folder / "table.csv", float_format="%.2f")
    accuracy_chart(table).savefig(folder / "accuracy.png", dpi=110)
    title = (
        f"hash-extension on {corpus.name}, with the {settings} settings and seeds {seed} to "
        f"{seed + repeats - 1}.\nk-NN accuracy in %: mean ± standard deviation over the repeats."
    )
    report = "\n\n".join([title, *(_written(own) for _, own in results.groupby("classes"))])
    (folder / "report.txt").write_text(report + "\n", encoding="utf-8")
    return f"{report}\n\nThe table, each repeat and a chart are in {folder}."


def _large_classes(corpus: Corpus) -> np.ndarray:
    return np.flatnonzero(np.bincount(corpus.y) >= 2 * ROWS)


def _baselines(
    X: np.ndarray, y: np.ndarray, draws: int, seed: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The codes and features of the models that see no triplets. All have one noise for X."""
    model = ibp.IBP(ibp.LinearGaussian(offset=False), max_features=BASELINE_BITS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The truncation binds")
        fit = ibp.fit(
            model, X[:, None], draws=draws, warmup=200, chains=1, seed=seed, progress=False
        )
    found = {"IBP": (fit.codes.values > 0.5, fit.features.values[:, 0])}
    for name, far in {"dd-IBP Input": cdist(X, X), "dd-IBP Output": y[:, None] != y}.items():
        decays = np.exp(-DECAY * far / far.mean())
        rng = np.random.default_rng(seed)
        sweeps = dd_ibp.sample(X, decays, rng, start=BASELINE_BITS)
        found[name] = next(itertools.islice(sweeps, draws // 4, None))[:2]
    return found


def _decode(X: np.ndarray, z: np.ndarray, features: np.ndarray, settings: str) -> np.ndarray:
    """Hash rows as the LGM does: by least squares, or to the nearest of the training codes."""
    if settings == "paper":
        return X @ np.linalg.pinv(features) > 0.5
    return z[cdist(X, z @ features).argmin(1)]


def _written(results: pd.DataFrame) -> str:
    """One number of new classes, with a line for each method."""

    def spread(values: pd.Series) -> str:
        return f"{values.mean():.1f}" + f" ± {values.std():.1f}" * (len(values) > 1)

    by_method = results.groupby("method", sort=False)
    table = results.groupby(["method", "k"], sort=False)["accuracy"].agg(spread).unstack(sort=False)
    table = table.add_prefix("k = ").assign(mean=by_method["accuracy"].mean().round(1))
    table["new bits"] = by_method["new_bits"].mean().round().astype(int)
    lines = table.rename_axis(index=None, columns=None).to_string()
    return f"{results['classes'].iloc[0]} new classes\n{lines}"
