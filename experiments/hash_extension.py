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
from .attributes import attribute_hash
from .corpus import Corpus, digits, read_corpus
from .figures import accuracy_chart
from .inputs import at_least, one_of
from .retrieval import accuracies, hamming, ranked

KS = (1, 3, 15, 30)
"""The numbers of nearest neighbours at which accuracy is measured."""

ROWS = 30
"""How many rows of each new class are trained on. As many again are the queries."""

REPEATS = 5
"""How many times the study draws new classes, by default."""

DRAWS = 200
"""How many posterior draws each fit takes, by default."""

CHAINS = 2
"""How many chains each supervised fit has."""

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
    """The rows of the new classes. Each field is a pair: the training rows', then the queries'.

    Attributes:
        X: the data, (rows, columns).
        y: each row's class.
        base: the hash codes that are to be extended, (rows, attribute bits).
    """

    X: tuple[np.ndarray, np.ndarray]
    y: tuple[np.ndarray, np.ndarray]
    base: tuple[np.ndarray, np.ndarray]


def refinement(corpus: Corpus, classes: int, rng: np.random.Generator) -> Refinement:
    """Pick ``classes`` classes at random to be new, and draw their training rows and queries.

    Each row's base code is predicted by one logistic regression for each attribute, trained on all
    the other classes.
    """
    new = rng.choice(_large_classes(corpus), classes, replace=False)
    rows = [rng.choice(np.flatnonzero(corpus.y == label), 2 * ROWS, replace=False) for label in new]
    train = np.array(rows)[:, :ROWS].ravel()
    test = np.array(rows)[:, ROWS:].ravel()
    old = ~np.isin(corpus.y, new)
    hashed = attribute_hash(corpus.X[old], corpus.attributes[corpus.y[old]])
    return Refinement(
        (corpus.X[train], corpus.X[test]),
        (corpus.y[train], corpus.y[test]),
        (hashed(corpus.X[train]), hashed(corpus.X[test])),
    )


def compare(
    corpus: Corpus, classes: int, seed: int, settings: str = "default", draws: int = DRAWS
) -> pd.DataFrame:
    """Compare the ways to extend a hash code, by k-NN accuracy on one random set of new classes.

    Args:
        corpus: the labelled data.
        classes: how many classes are new.
        seed: seeds the choice of classes and rows, and each fit.
        settings: "default" or "paper", which picks the models from ``SETTINGS``.
        draws: how many posterior draws each fit takes.

    Returns:
        A table with a row for each method and k, holding its accuracy in % and its number of new
        bits.
    """
    rng = np.random.default_rng([seed, classes])
    X, y, base = refinement(corpus, classes, rng)
    neighbours = {}
    bits = {}

    def search(name: str, new: Sequence[np.ndarray]) -> None:
        database, queries = (np.hstack(parts) for parts in zip(base, new, strict=True))
        neighbours[name], bits[name] = (
            ranked(hamming(queries, database), KS[-1], rng),
            new[0].shape[1],
        )

    search("Hash", [old[:, :0] for old in base])
    standardised = [(rows - X[0].mean(0)) / (X[0] - X[0].mean(0)).std() for rows in X]
    for name, (z, features) in _baselines(standardised[0], y[0], draws, seed).items():
        search(name, [_decode(rows, z, features, settings) for rows in standardised])
    for name, model in SETTINGS[settings].items():
        options: Any = {"draws": draws, "chains": CHAINS, "seed": seed, "progress": False}
        fit = ibp.fit(model, X[0], labels=y[0], base_codes=base[0], **options)
        neighbours[name], bits[name] = (
            fit.nearest(X[1], KS[-1], base_codes=base[1])[1],
            fit.n_features,
        )
    name = "Bayesian averaging"
    neighbours[name], bits[name] = (
        fit.nearest(X[1], KS[-1], base_codes=base[1], average=True)[1],
        bits["LPM"],
    )
    neighbours["Reference"], bits["Reference"] = ranked(cdist(X[1], X[0]), KS[-1], rng), 0
    records = [
        (classes, seed, name, bits[name], k, accuracy)
        for name, positions in neighbours.items()
        for k, accuracy in zip(KS, accuracies(y[0][positions], y[1], KS), strict=True)
    ]
    return pd.DataFrame(records, columns=["classes", "seed", "method", "new_bits", "k", "accuracy"])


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
    """Run the study of extending hash codes to new classes, and return the report to print.

    Args:
        folder: where each repeat's results, the table, a chart and the report are written.
        seed: the first repeat's seed. Each later repeat adds 1.
        settings: "default" or "paper", which picks the models from ``SETTINGS``.
        draws: how many posterior draws each fit takes.
        data: an .npz file or the folder of Animals with Attributes. None means the digits.
        repeats: how many times to draw new classes.
        classes: the numbers of new classes to try. None means 3 and 5 for the digits, and otherwise
            5 and 10.
    """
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
    comparisons = []
    for count, repeat in tqdm(list(itertools.product(classes, range(repeats))), disable=None):
        comparisons.append(compare(corpus, count, seed + repeat, settings, draws))
        pd.concat(comparisons).to_csv(folder / "repeats.csv", index=False, float_format="%.2f")
    results = pd.concat(comparisons)
    table = results.groupby(["classes", "k", "method"], sort=False)["accuracy"].agg(["mean", "std"])
    table.to_csv(folder / "table.csv", float_format="%.2f")
    accuracy_chart(table).savefig(folder / "accuracy.png", dpi=110)
    title = (
        f"hash-extension on {corpus.name}, with the {settings} settings and seeds {seed} to "
        f"{seed + repeats - 1}.\nk-NN accuracy in %: mean ± standard deviation over the repeats."
    )
    report = "\n\n".join([title, *(_written(group) for _, group in results.groupby("classes"))])
    (folder / "report.txt").write_text(report + "\n", encoding="utf-8")
    return f"{report}\n\nThe table, each repeat and a chart are in {folder}."


def _large_classes(corpus: Corpus) -> np.ndarray:
    """The classes that have enough rows to be new: ``ROWS`` to train on and as many to query."""
    return np.flatnonzero(np.bincount(corpus.y) >= 2 * ROWS)


def _baselines(
    X: np.ndarray, y: np.ndarray, draws: int, seed: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Fit the baselines that see no triplets: the IBP, and two distance dependent IBPs.

    One dd-IBP takes its distances from the rows X, and the other from their classes ``y``. All the
    models have one noise for the whole of X. The IBP takes ``draws`` draws, and each dd-IBP about a
    quarter as many sweeps.

    Returns:
        For each model by name, its binary codes as (rows, features), and its features as (features,
        columns).
    """
    model = ibp.IBP(ibp.LinearGaussian(offset=False), max_features=BASELINE_BITS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The truncation binds")
        fit = ibp.fit(
            model, X[:, None], draws=draws, warmup=200, chains=1, seed=seed, progress=False
        )
    results = {"IBP": (fit.codes.values > 0.5, fit.features.values[:, 0])}
    for name, distances in {"dd-IBP Input": cdist(X, X), "dd-IBP Output": y[:, None] != y}.items():
        decays = np.exp(-DECAY * distances / distances.mean())
        rng = np.random.default_rng(seed)
        sweeps = dd_ibp.sample(X, decays, rng, start=BASELINE_BITS)
        results[name] = next(itertools.islice(sweeps, draws // 4, None))[:2]
    return results


def _decode(X: np.ndarray, z: np.ndarray, features: np.ndarray, settings: str) -> np.ndarray:
    """Hash the rows X under a linear-Gaussian model, as (rows, bits).

    Args:
        z: (training rows, bits), the training codes.
        features: (bits, columns), what each bit adds to a row.
        settings: "paper" thresholds each row's least-squares code. Any other picks the training
            code whose mean is nearest to the row.
    """
    if settings == "paper":
        return X @ np.linalg.pinv(features) > 0.5
    return z[cdist(X, z @ features).argmin(1)]


def _written(results: pd.DataFrame) -> str:
    """Format the results for one number of new classes as a text table, with a row per method.

    It gives the accuracy's mean and standard deviation over the repeats at each k, its overall
    mean, and the mean number of new bits.
    """

    def spread(values: pd.Series) -> str:
        return f"{values.mean():.1f}" + f" ± {values.std():.1f}" * (len(values) > 1)

    by_method = results.groupby("method", sort=False)
    table = results.groupby(["method", "k"], sort=False)["accuracy"].agg(spread).unstack(sort=False)
    table = table.add_prefix("k = ").assign(mean=by_method["accuracy"].mean().round(1))
    table["new bits"] = by_method["new_bits"].mean().round().astype(int)
    lines = table.rename_axis(index=None, columns=None).to_string()
    return f"{results['classes'].iloc[0]} new classes\n{lines}"
