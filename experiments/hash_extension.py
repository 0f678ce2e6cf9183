"""The supervised IBP poster's study: new classes arrive, and an attribute code is extended."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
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
MODELS = {
    "paper": {
        "LGM": ibp.SupervisedGaussianIBP(decoder="ridge", **_POSTER),
        "LPM": ibp.SupervisedProbitIBP(
            kernel="linear", decoder="probit", coefficient_scale=None, **_POSTER
        ),
    },
    "default": {
        "LGM": ibp.SupervisedGaussianIBP(),
        "LPM": ibp.SupervisedProbitIBP(square_roots=False),  # which no other method would get
    },
}
"""The two supervised models under the poster's settings, and under the library's own."""

FEATURES = {"raw": "X as it is", "roots": "the square roots of X"}
"""What every method can be given, and how a report words it."""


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
    corpus: Corpus, classes: int, seed: int, settings: Sequence[str], draws: int = DRAWS
) -> pd.DataFrame:
    """Compare the ways to extend a hash code, by k-NN accuracy on one random set of new classes.

    Every method that is fitted gets the same standardised columns.

    Args:
        corpus: the labelled data.
        classes: how many classes are new.
        seed: seeds the choice of classes and rows, and each fit.
        settings: names in ``MODELS``. They share the rows, the base code and the baselines' fits.
        draws: how many posterior draws each fit takes.

    Returns:
        A table with a row for each setting, method and k, holding its accuracy in % and its number
        of new bits.
    """
    X, y, base = refinement(corpus, classes, np.random.default_rng([seed, classes]))
    spread = np.where(X[0].std(0) > 0, X[0].std(0), np.inf)
    train, queries = ((rows - X[0].mean(0)) / spread for rows in X)
    baselines = _baselines(train, y[0], draws, seed)

    def nearest(distances: np.ndarray) -> np.ndarray:
        return ranked(distances, KS[-1], np.random.default_rng(seed))

    def searches(setting: str) -> Iterator[tuple[str, int, np.ndarray]]:
        """Yield each method's name, its number of new bits, and the queries' neighbours."""
        by_base = hamming(base[1], base[0])
        yield "Hash", 0, nearest(by_base)
        for name, (z, features) in baselines.items():
            codes = _hashed(queries, train, z, features, setting)
            yield name, z.shape[1], nearest(by_base + hamming(*codes))
        for name, model in MODELS[setting].items():
            # The poster's LGM has one noise for all the columns, as it has for an image's pixels.
            as_given = np.s_[:, None] if (setting, name) == ("paper", "LGM") else np.s_[:]
            given = {"labels": y[0], "base_codes": base[0], "chains": CHAINS}
            fit = _fit(model, train[as_given], draws, seed, **given)
            search = functools.partial(fit.nearest, queries[as_given], KS[-1], base_codes=base[1])
            yield name, fit.n_features, search()[1]
        yield "Bayesian averaging", fit.n_features, search(average=True)[1]
        yield "Reference", 0, nearest(cdist(X[1], X[0]))
        yield "Reference, standardised", 0, nearest(cdist(queries, train))

    records = [
        (classes, seed, setting, name, bits, k, accuracy)
        for setting in settings
        for name, bits, positions in searches(setting)
        for k, accuracy in zip(KS, accuracies(y[0][positions], y[1], KS), strict=True)
    ]
    columns = ["classes", "seed", "settings", "method", "new_bits", "k", "accuracy"]
    return pd.DataFrame(records, columns=columns)


def run_hash_extension(
    folder: Path,
    *,
    seed: int = 0,
    settings: str = "default",
    features: str = "raw",
    draws: int = DRAWS,
    data: Path | None = None,
    repeats: int = REPEATS,
    classes: Sequence[int] | None = None,
) -> str:
    """Run the study of extending hash codes to new classes, and return the report to print.

    Args:
        folder: where each repeat's results, the table, a chart and the report are written.
        seed: the first repeat's seed. Each later repeat adds 1.
        settings: "default" or "paper", which picks the models from ``MODELS``, or "both".
        features: "raw" gives every method X as it is, and "roots" gives it the square roots.
        draws: how many posterior draws each fit takes.
        data: an .npz file or the folder of Animals with Attributes. None means the digits.
        repeats: how many times to draw new classes.
        classes: the numbers of new classes to try. None means 3 and 5 for the digits, and otherwise
            5 and 10.
    """
    at_least(0, seed=seed)
    at_least(1, draws=draws, repeats=repeats)
    one_of("hash-extension", settings, [*MODELS, "both"])
    chosen = list(MODELS) if settings == "both" else [settings]
    corpus = digits() if data is None else read_corpus(data)
    if features == "roots":
        if corpus.X.min() < 0:
            raise InputError(f"{corpus.name} has negative values. Leave out --features roots.")
        corpus = corpus._replace(X=np.sqrt(corpus.X))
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
        comparisons.append(compare(corpus, count, seed + repeat, chosen, draws))
        pd.concat(comparisons).to_csv(folder / "repeats.csv", index=False, float_format="%.2f")
    results = pd.concat(comparisons)
    cells = results.groupby(["classes", "settings", "k", "method"], sort=False)
    table = cells["accuracy"].agg(["mean", "std"])
    table.to_csv(folder / "table.csv", float_format="%.2f")
    accuracy_chart(table).savefig(folder / "accuracy.png", dpi=110)
    title = (
        f"hash-extension on {corpus.name}, with seeds {seed} to {seed + repeats - 1}. Every method "
        f"gets {FEATURES[features]}.\nk-NN accuracy in %: mean ± standard deviation over the "
        "repeats."
    )
    panels = results.groupby(["classes", "settings"], sort=False)
    report = "\n\n".join([title, *(_written(panel) for _, panel in panels)])
    (folder / "report.txt").write_text(report + "\n", encoding="utf-8")
    return f"{report}\n\nThe table, each repeat and a chart are in {folder}."


def _large_classes(corpus: Corpus) -> np.ndarray:
    """The classes that have enough rows to be new: ``ROWS`` to train on and as many to query."""
    return np.flatnonzero(np.bincount(corpus.y) >= 2 * ROWS)


def _fit(model: Any, X: np.ndarray, draws: int, seed: int, **given: Any) -> ibp.Fit:
    """Fit a model without its warnings, as the study judges each by its accuracy on new rows."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return ibp.fit(model, X, draws=draws, seed=seed, progress=False, **given)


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
    fit = _fit(model, X[:, None], draws, seed, warmup=200, chains=1)
    found = {"IBP": (fit.codes.values > 0.5, fit.features.values[:, 0])}
    for name, distances in {"dd-IBP Input": cdist(X, X), "dd-IBP Output": y[:, None] != y}.items():
        decays = np.exp(-DECAY * distances / distances.mean())
        rng = np.random.default_rng(seed)
        sweeps = dd_ibp.sample(X, decays, rng, start=BASELINE_BITS)
        found[name] = next(itertools.islice(sweeps, draws // 4, None))[:2]
    return found


def _hashed(
    queries: np.ndarray, train: np.ndarray, z: np.ndarray, features: np.ndarray, setting: str
) -> tuple[np.ndarray, np.ndarray]:
    """A baseline's codes for the queries and the training rows, by the rule that the LGM has.

    Args:
        z: (training rows, bits), the inferred codes.
        features: (bits, columns), what each bit adds to a row.
        setting: "paper" rounds the best linear predictor of a query's bits, and keeps z. Any other
            gives each row the training code whose mean is nearest to it.
    """
    means = z @ features
    if setting != "paper":
        return z[cdist(queries, means).argmin(1)], z[cdist(train, means).argmin(1)]
    centred = means - means.mean(0)
    scatter = centred.T @ centred + len(z) * (train - means).var() * np.eye(train.shape[1])
    weights = np.linalg.solve(scatter, centred.T @ z)
    return z.mean(0) + (queries - means.mean(0)) @ weights > 0.5, z


def _written(results: pd.DataFrame) -> str:
    """Format the results for one number of classes and one setting as a table of the methods.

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
    classes, settings = results[["classes", "settings"]].iloc[0]
    return f"{classes} new classes, with the {settings} settings\n{lines}"
