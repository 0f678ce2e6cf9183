"""The bias and coverage of regressions that are pooled over multiple imputations.

python -m benchmarks.pooled wages slid.csv [--samples 30] [--first-seed 0]
python -m benchmarks.pooled planted [--samples 30] [--first-seed 0]

Each sample has 500 rows, with two predictors missing at random given the outcome. Every imputer
makes 20 copies, and ``ibpzoo.pool`` joins their statsmodels regressions.
"""

import argparse
import collections
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import ibpzoo as ibp

MODEL = ibp.IBP(ibp.Mixed(), amplitudes="signed")
ROWS, COPIES = 500, 20
FORMULA = "np.log(wages) ~ education + age + sex"


def planted_population(rng, rows=200_000):
    """A table with the survey's columns, whose dependence no one or two factors could carry."""
    shocks = rng.normal(size=(4, rows))
    is_male = shocks[0] > 0
    age = shocks[1]
    education = -0.2 * age + 0.98 * shocks[2]
    log_wages = 0.35 * education + 0.4 * age + 0.4 * is_male + 0.8 * shocks[3]
    columns = {
        "wages": np.exp(2.5 + log_wages / 2),
        "education": 13 + 3 * education,
        "age": 45 + 9 * age,
        "sex": np.where(is_male, "Male", "Female"),
        "language": rng.choice(["English", "French", "Other"], rows, p=[0.8, 0.08, 0.12]),
    }
    return pd.DataFrame(columns)


def with_gaps(whole, rng):
    """The sample with education hidden mostly at high wages, and age mostly at low ones."""
    z = np.log(whole["wages"])
    z = (z - z.mean()) / z.std()
    return whole.assign(
        education=whole["education"].mask(rng.random(len(z)) < expit(z - 0.7)),
        age=whole["age"].mask(rng.random(len(z)) < expit(-z - 1.2)),
    )


def by_ibpzoo(given, seed):
    copies = ibp.fit(MODEL, given, seed=seed).impute(draws=COPIES)
    return [copy for _, copy in copies.groupby("draw")]


def by_iterative_imputer(given, seed):
    """Chained Bayesian regressions, which see the log wage that the analysis uses."""
    numbers = pd.get_dummies(
        given.assign(wages=np.log(given["wages"])), drop_first=True, dtype=float
    )
    copies = []
    for copy in range(COPIES):
        imputer = IterativeImputer(sample_posterior=True, random_state=COPIES * seed + copy)
        filled = pd.DataFrame(imputer.fit_transform(numbers), columns=numbers.columns)
        copies.append(given.assign(education=filled["education"], age=filled["age"]))
    return copies


def by_complete_cases(given, seed):
    return [given.dropna()] * 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("wages", "planted"))
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.study == "wages":
        population = pd.read_csv(options.file)
    else:
        population = planted_population(np.random.default_rng(0))
    truth = smf.ols(FORMULA, population).fit().params["education"]

    results = collections.defaultdict(list)
    for seed in range(options.first_seed, options.first_seed + options.samples):
        rng = np.random.default_rng(seed)
        whole = population.iloc[rng.choice(len(population), ROWS, False)].reset_index(drop=True)
        given = with_gaps(whole, rng)
        before_hiding = smf.ols(FORMULA, whole).fit().params["education"]
        for method in by_ibpzoo, by_iterative_imputer, by_complete_cases:
            pooled = ibp.pool(smf.ols(FORMULA, copy).fit() for copy in method(given, seed))
            estimate, low, high = pooled.loc["education", ["estimate", "low", "high"]]
            results[method].append((estimate - truth, estimate - before_hiding, low < truth < high))

    print("method, bias, bias against the samples before hiding, 95% intervals that cover")
    for method, rows in results.items():
        *errors, covered = np.transpose(rows)
        biases = (
            f"{e.mean() / truth:+.1%} ± {e.std() / len(e) ** 0.5 / truth:.1%}" for e in errors
        )
        print(method.__name__[3:], *biases, f"{covered.sum():.0f} of {len(covered)}", sep=", ")


if __name__ == "__main__":
    main()
