"""Small fits that were sampled beforehand, for the tests of what the host does with a fit.

python -m tests.prepared [NAME ...] samples them again, and writes them to ``tests/prepared_fits``.
That is needed only after a change to a recipe or its data, as every later version opens the files.
A test of the sampler itself, or one that compares draws bit for bit, takes ``sampled(name)``.
"""

import copy
import functools
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import ibpzoo as ibp
from benchmarks import planted, recordings, sprites, tables, verdict
from benchmarks.planted_counts import MUTATION_TYPES, planted_counts
from benchmarks.planted_traits import planted_traits
from ibpzoo.analysis import scoring
from ibpzoo.sampler.draws import _every
from tests import program_cache

FOLDER = Path(__file__).with_name("prepared_fits")

MOST_BYTES, LEAST_DRAWS = 2**20, 8
"""The sites are thinned to this size, but to no fewer draws in a chain. The traces stay whole."""

CLIP = ibp.Translations(edges="clip")
MOODS = ["low", "fair", "good", "great", "=top"]

MIXED = ibp.IBP(ibp.Mixed({"ordinal0": MOODS}), amplitudes="signed", max_features=8)
TRAITS = ibp.IBP(ibp.Mixed(), amplitudes="signed")
OPAQUE = ibp.TransformedIBP(ibp.Opaque(), CLIP, (10, 10))
REPEATS = ibp.TransformedIBP(None, CLIP, 24, repeats=True, amplitudes="positive")

MIXED_RUN = {"draws": 60, "warmup": 120, "chains": 2, "seed": 0}
TRAITS_RUN = {"draws": 200, "seed": 0}
COUNTS_RUN = {"draws": 200, "seed": 0}
OPAQUE_RUN = {"draws": 20, "chains": 2, "seed": 0}
REPEATS_RUN = {"draws": 20, "seed": 0}
UPDATED_RUN = {"draws": 20, "warmup": 80, "chains": 1, "seed": 0}


def raw_recording():
    return recordings.raw(np.random.default_rng(0), 15_000)


def game():
    """Frames of two paddles and a ball in flat colours, and the court. One paddle mostly rests."""
    rng = np.random.default_rng(0)
    court = np.zeros((30, 24, 3), np.uint8) + np.uint8([140, 70, 20])
    frames = np.pad([court] * 60, [(0, 0), (8, 8), (0, 0), (0, 0)])
    for i, frame in enumerate(frames):
        left, right, ball = rng.integers(2, 36, 3)
        right = right if i % 5 < 2 else 3
        frame[left : left + 8, 2:4] = 210, 130, 70
        frame[right : right + 8, 20:22] = 90, 190, 90
        if i % 4:
            frame[ball % 28 + 8 :][:2, rng.integers(24)] = 235
    return frames[:, 8:-8], court


def _raw_fit():
    x = pd.Series(raw_recording().X[0], np.arange(15_000) / 1000)
    return ibp.fit(ibp.TransformedIBP(repeats=True), x, draws=20, chains=2, seed=0)


def blocks():
    return planted.blocks(np.random.default_rng(0), 100)


def table():
    """The blocks, with a name for each row and column."""
    frame = pd.DataFrame(blocks().X.reshape(100, 36))
    return frame.add_prefix("p").add_prefix("r", axis=0)


def scenes():
    return planted.scenes(np.random.default_rng(1))


def counts():
    return planted.counts(np.random.default_rng(0))


def signatures():
    """Four planted signatures, and their counts with names, an empty row, and some missing."""
    usage = [0.8, 0.5, 0.3, 0.1]
    truth = planted_counts(np.random.default_rng(0), 80, usage, totals=(100, 100_000))
    X = pd.DataFrame(truth.X * 1.0, columns=MUTATION_TYPES).add_prefix("tumour ", axis=0)
    X.iloc[0] = 0
    X.iloc[1, ::3] = np.nan
    return truth, X


def catalogue():
    """Three of those signatures and a decoy, as columns, with their types in another order."""
    decoy = np.random.default_rng(1).dirichlet(np.full(96, 0.3))
    values = np.c_[signatures()[0].features[[2, 0]].T, decoy, signatures()[0].features[3]]
    return pd.DataFrame(
        values, MUTATION_TYPES, ["<b>third</b>", "first", "decoy", "=last"]
    ).sort_index()


def heavy_tailed():
    return verdict.spoiled("t(3) noise", 0)[0]


def classes():
    return planted.classes(np.random.default_rng(2))


def six_classes():
    return planted.classes(np.random.default_rng(3), count=6, rows=20)


def film():
    return sprites.planted(np.random.default_rng(2), frames=120, side=22, size=7)


def recording():
    return recordings.planted(np.random.default_rng(1), 15_000, 20, noise=0.1)


def mixed_table():
    """A table with columns of every kind and dtype, the same with gaps, and its features."""
    whole, features = tables.planted_table(np.random.default_rng(0), n=500, k=2, each=2)
    whole["ordinal0"] = np.array(MOODS, object)[whole["ordinal0"] - 1]
    whole["ordinal1"] = pd.cut(whole["ordinal1"], range(7))
    dtypes = {"count0": "Int32", "real1": "f4", "binary0": "boolean", "category0": "category"}
    whole = whole.astype(dtypes).assign(remark=[f"no. {i}" for i in range(500)])
    whole = whole.set_axis(pd.period_range("1990", periods=500, freq="M"))
    return whole, tables.hide(whole, 0)[0], features


def questionnaire():
    """Three planted traits, and their answers with gaps beside a complete column of numbers."""
    truth = planted_traits(np.random.default_rng(0), 400, traits=3, items=4)
    answers = tables.hide(truth.table, 0)[0].rename(columns={"a0": "<b>a0</b>"})
    age = 40 + 10 * np.random.default_rng(1).normal(size=400)
    return truth, answers.assign(age=age).add_prefix("person ", axis=0)


def adjusted():
    """The blocks' table with the effects of two covariates added, those, and their slopes."""
    rng = np.random.default_rng(0)
    X = table()
    covariates = pd.DataFrame(
        {"age": rng.normal(50, 10, 100), "site": rng.choice(["Ayr", "Bath", "=Cork"], 100)}, X.index
    )
    design = np.c_[covariates["age"], covariates["site"] == "Ayr", covariates["site"] == "Bath"]
    slopes = rng.normal(size=(3, 36)) * [[0.1], [1], [1]]
    return X + design @ slopes, covariates, slopes


def fit_classes(X, kind=ibp.SupervisedProbitIBP, draws=60, **given):
    """A short supervised fit. They all have one size, so that few programs are compiled."""
    settings = {name: given.pop(name) for name in ("weights", "decoder") if name in given}
    model = kind(max_features=8, **settings)
    return ibp.fit(model, X, draws=draws, warmup=160, chains=2, seed=0, **given)


def _hash_code(**given):
    return fit_classes(classes().X, labels=classes().y, **given)


def _updated(earlier, rows):
    """A hash code of some of the six classes' rows, which updates an earlier one if it is named."""
    X = pd.DataFrame(six_classes().X).add_prefix("x")[rows]
    labels = six_classes().y[rows]
    if earlier:
        return sampled(earlier).update(X.iloc[:, ::-1], labels, seed=0)
    return ibp.fit(ibp.SupervisedProbitIBP(max_features=16), X, labels=labels, **UPDATED_RUN)


RECIPES = {
    "blocks": lambda: ibp.fit(ibp.IBP(), blocks().X, seed=0),
    "table": lambda: ibp.fit(ibp.IBP(), table(), draws=10, seed=0),
    "covariates": lambda: ibp.fit(
        ibp.IBP(), adjusted()[0], covariates=adjusted()[1], draws=100, seed=0
    ),
    "scenes": lambda: ibp.fit(ibp.TransformedIBP(ibp.NoisyOr()), scenes().X, seed=1),
    "counts": lambda: ibp.fit(ibp.IBP(ibp.Poisson()), counts().X, draws=10, seed=0),
    "signatures": lambda: ibp.fit(ibp.IBP(ibp.Counts()), signatures()[1], **COUNTS_RUN),
    "catalogue": lambda: ibp.fit(
        ibp.IBP(ibp.Counts(known=catalogue()), max_features=16), signatures()[1], **COUNTS_RUN
    ),
    "heavy": lambda: ibp.fit(
        ibp.IBP(ibp.LinearGaussian(heavy_tails=True)), heavy_tailed().X, draws=100, seed=0
    ),
    "mixed": lambda: ibp.fit(MIXED, mixed_table()[1], **MIXED_RUN),
    "traits": lambda: ibp.fit(TRAITS, questionnaire()[1], **TRAITS_RUN),
    "opaque": lambda: ibp.fit(OPAQUE, film().X, **OPAQUE_RUN),
    "repeats": lambda: ibp.fit(REPEATS, recording().X, **REPEATS_RUN),
    "raw": _raw_fit,
    "game": lambda: ibp.fit(ibp.TransformedIBP(ibp.Opaque()), game()[0], **OPAQUE_RUN),
    "lpm": lambda: _hash_code(draws=None),
    "lgm": lambda: _hash_code(kind=ibp.SupervisedGaussianIBP, draws=400),
    "extended": lambda: _hash_code(base_codes=classes().base, weights=None),
    "three-classes": lambda: _updated(None, slice(0, 60)),
    "five-classes": lambda: _updated("three-classes", slice(60, 100)),
    "six-classes": lambda: _updated("five-classes", slice(100, 120)),
}


@functools.cache
def loaded(name):
    """A recipe's fit, from its file."""
    return ibp.load(FOLDER / f"{name}.nc")


@functools.cache
def sampled(name):
    """A recipe's fit, sampled by this process."""
    with warnings.catch_warnings(action="ignore"):
        return RECIPES[name]()


def _thinned(fit):
    draws = fit._whole.draws
    while len(draws.numbers) >= 2 * LEAST_DRAWS and _size(draws.kept()) > MOST_BYTES:
        draws = draws._replace(chunks=(_every(draws.kept(), 2, 0),), stride=2 * draws.stride)
    return ibp.Fit(fit._whole.replace(draws=draws), fit._values, fit._digest)


def _size(sites):
    return sum(values.nbytes for values in sites.values())


if __name__ == "__main__":
    program_cache.install()
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or RECIPES:
        _thinned(sampled(name)).save(FOLDER / f"{name}.nc")
        print(f"{name}: {sampled(name)!r}", flush=True)


def over_draws(fit, X, **inputs):
    """The rows' scores as plain means over all a fit's draws, with no values summed out."""
    without_data = copy.copy(fit)
    without_data._values = None
    with mock.patch.multiple(scoring, FIRST_DRAWS=10**6, AIM=-1, TOLERANCE=-1):
        return without_data.score(X, **inputs)
