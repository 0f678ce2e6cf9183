"""How well, and how soon, the general engine fits users' own NumPyro programs.

python -m benchmarks.programs planted [--seeds 10]     three likelihoods on 600 × 60
python -m benchmarks.programs cold                     one first fit of each, in baseline processes
python -m benchmarks.programs traits SCORES.csv PUPILS.csv      age regressed on latent traits
python -m benchmarks.programs folds SCORES.csv PUPILS.csv       its error, beside least squares
python -m benchmarks.programs six                      six models around ours, on planted data
python -m benchmarks.programs network FOOTBALL.npz     hidden links, beside common neighbours
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import ibpzoo as ibp
from benchmarks.larger_models import outcome_on_traits, six
from benchmarks.planted_programs import LIKELIHOODS, is_found, planted
from benchmarks.starting import YARDSTICK, cpu_seconds
from ibpzoo.analysis.exporting import arviz

FIRST_FIT = """
import numpy as np, ibpzoo as ibp
from benchmarks.planted_programs import LIKELIHOODS, planted

X, covariates, _ = planted(np.random.default_rng({seed}), {name!r})
ibp.fit(LIKELIHOODS[{name!r}][0], X, model_kwargs=dict(covariates=covariates), seed={seed})
"""


def recovery(seeds):
    for name in LIKELIHOODS:
        for seed in seeds:
            X, covariates, Z = planted(np.random.default_rng(seed), name)
            began = time.process_time()
            fit = ibp.fit(
                LIKELIHOODS[name][0], X, model_kwargs={"covariates": covariates}, seed=seed
            )
            print(
                f"{name}, seed {seed}: {fit.n_features} features, the true ones: "
                f"{is_found(fit.codes, Z)}, converged: {fit.converged}, "
                f"{time.process_time() - began:.0f} CPU s",
                flush=True,
            )


def cold(seeds):
    for seed in seeds:
        unit = cpu_seconds(YARDSTICK)
        for name in LIKELIHOODS:
            seconds = cpu_seconds(FIRST_FIT.format(name=name, seed=seed))
            print(f"{name}: {seconds:.0f} CPU s, or {seconds / unit:.1f} baselines", flush=True)


def natural(seeds):
    for seed in seeds:
        for name, (model, X, given) in six(np.random.default_rng(seed)).items():
            began = time.process_time()
            fit = ibp.fit(model, X, model_kwargs=given, seed=seed)
            print(
                f"{name}: {fit.n_features} features of 3, converged: {fit.converged}, "
                f"{time.process_time() - began:.0f} CPU s",
                flush=True,
            )


def traits(seeds, scores, pupils):
    X, age = pd.read_csv(scores), pd.read_csv(pupils)["age"].to_numpy()
    for seed in seeds:
        began = time.process_time()
        fit = ibp.fit(outcome_on_traits, X, model_kwargs={"y": age}, seed=seed)
        print(f"{time.process_time() - began:.0f} CPU s\n{fit.summary()}")
        print(arviz().summary(fit.to_arviz(), var_names="beta"), flush=True)


def folds(seeds, scores, pupils):
    X, age = pd.read_csv(scores).to_numpy(), pd.read_csv(pupils)["age"].to_numpy()
    design = np.c_[np.ones(len(X)), X]
    for seed in seeds:
        ours, least_squares = np.zeros((2, len(X)))
        for test in np.array_split(np.random.default_rng(seed).permutation(len(X)), 10):
            train = np.setdiff1d(np.arange(len(X)), test)
            fit = ibp.fit(outcome_on_traits, X[train], model_kwargs={"y": age[train]}, seed=seed)
            ours[test] = fit.predict(X[test])["y"].mean("draw")
            least_squares[test] = design[test] @ np.linalg.lstsq(design[train], age[train])[0]
        errors = [np.sqrt(np.mean((guess - age) ** 2)) for guess in (ours, least_squares)]
        print("RMSE {:.4f}, against {:.4f} for least squares".format(*errors), flush=True)


def network(seeds, path):
    with np.load(path) as file:
        links = np.zeros((int(file["n"]),) * 2)
        links[tuple(file["edges"].T)] = 1
    links = np.maximum(links, links.T)
    for seed in seeds:
        hidden = np.triu(np.random.default_rng(seed).random(links.shape) < 0.2, 1)
        X = np.where(hidden | hidden.T, np.nan, links)
        began = time.process_time()
        fit = ibp.fit(ibp.relational_ibp, X, seed=seed)
        guesses = fit.impute(), np.nan_to_num(X) @ np.nan_to_num(X)
        ours, theirs = (roc_auc_score(links[hidden], guess[hidden]) for guess in guesses)
        print(
            f"seed {seed}: AUC {ours:.3f}, against {theirs:.3f} for common neighbours; "
            f"{fit.n_features} features, {time.process_time() - began:.0f} CPU s",
            flush=True,
        )


TASKS = {
    "planted": recovery,
    "cold": cold,
    "six": natural,
    "traits": traits,
    "folds": folds,
    "network": network,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    TASKS[options.task](
        range(options.first_seed, options.first_seed + options.seeds), *options.files
    )


if __name__ == "__main__":
    main()
