"""The traits of questionnaires, beside parallel analysis and oblimin.

python -m benchmarks.traits keyed FILE ... [--seeds 3] [--first-seed 0]
python -m benchmarks.traits coverage [--seeds 40] [--first-seed 0]
python -m benchmarks.traits speed FILE ...

A file is an .npz with the answers ``X`` and each item's scale in ``key``, or a CSV file in which
each three columns in turn make a scale. Every fit is of ``IBP(Mixed(), amplitudes="signed")``. The
rival is statsmodels' principal-axis factoring with direct oblimin, on pairwise correlations.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from statsmodels.multivariate.factor import Factor
from statsmodels.multivariate.factor_rotation import rotate_factors

import ibpzoo as ibp

from .planted_traits import planted_traits
from .starting import YARDSTICK, cpu_seconds

MODEL = ibp.IBP(ibp.Mixed(), amplitudes="signed")


def answers_and_key(path):
    if path.suffix == ".csv":
        table = pd.read_csv(path)
        return table, np.arange(table.shape[1]) // 3
    with np.load(path) as file:
        return pd.DataFrame(file["X"], columns=file["feature_names"]), file["key"]


def parallel_analysis(table, rng, replicates=40):
    """How many eigenvalues of the correlations pass the 95th percentile of those of noise."""
    noise = (np.corrcoef(rng.normal(size=table.shape).T) for _ in range(replicates))
    chance = np.quantile([np.linalg.eigvalsh(matrix) for matrix in noise], 0.95, axis=0)
    return int(np.cumprod((np.linalg.eigvalsh(table.corr()) > chance)[::-1]).sum())


def oblimin(table, count):
    """The (columns, factors) loadings, and the factors' correlations."""
    unrotated = Factor(corr=table.corr().to_numpy(), n_factor=count).fit(maxiter=300).loadings.real
    if count == 1:
        return unrotated, np.eye(1)
    varimax = rotate_factors(unrotated, "varimax")[0]
    loadings, axes = rotate_factors(varimax, "oblimin", 0, "oblique", max_tries=2000)
    return loadings, axes.T @ axes


def matched(loadings, target):
    """The order and signs that lay some factors onto a target's, and the congruence of each."""
    lengths = np.outer(np.linalg.norm(target, axis=0), np.linalg.norm(loadings, axis=0))
    cosines = target.T @ loadings / lengths
    rows, order = linear_sum_assignment(np.abs(cosines), maximize=True)
    return order, np.sign(cosines[rows, order]), np.abs(cosines[rows, order])


def index_of(loadings, key):
    """The adjusted Rand index between the items' main factors and their keyed scales."""
    return adjusted_rand_score(key, np.abs(np.asarray(loadings)).argmax(1))


def keyed(options, seeds):
    print("data, keyed, seed, traits, facets, converged, index of traits, of facets,", end=" ")
    print("least congruence, most gap in correlations, parallel analysis, its index")
    for path in options.files:
        table, key = answers_and_key(path)
        count = parallel_analysis(table, np.random.default_rng(0))
        rival = f"{count}, {index_of(oblimin(table, count)[0], key):.2f}"
        for seed in seeds:
            fit = ibp.fit(MODEL, table, seed=seed)
            loadings, correlations = oblimin(table, fit.n_features)
            order, signs, congruences = matched(fit.loadings.to_numpy(), loadings)
            ours = fit.correlations.to_numpy()[np.ix_(order, order)] * np.outer(signs, signs)
            print(
                f"{path.stem}, {key.max() + 1}, {seed}, {fit.n_features}, {fit.facets.shape[1]}, "
                f"{fit.converged}, {index_of(fit.loadings, key):.2f}, "
                f"{index_of(fit.facets, key):.2f}, {congruences.min():.3f}, "
                f"{np.abs(ours - correlations).max():.3f}, {rival}",
                flush=True,
            )


def coverage(options, seeds):
    """The share of 90% intervals that cover, on traits that correlate up to 0.6."""
    print("answers, cross-loadings, right count, converged, loadings, correlations, scores")
    for levels, cross_loadings in (5, 0), (5, 3), (None, 0):
        covers = {"loadings": [], "correlations": [], "scores": []}
        converged = []
        for seed in seeds:
            truth = planted_traits(np.random.default_rng(seed), 500, levels, cross_loadings)
            fit = ibp.fit(MODEL, truth.table, seed=seed)
            converged.append(fit.converged)
            if fit.n_features == len(truth.correlations):
                for name, covered in intervals_cover(fit, truth).items():
                    covers[name].append(covered.mean())
        shares = (f"{np.mean(v):.1%} ± {np.std(v) / len(v) ** 0.5:.1%}" for v in covers.values())
        counts = f"{len(covers['scores'])} of {len(seeds)}, {sum(converged)}"
        print(
            f"{levels or 'continuous'}, {cross_loadings}, {counts}", *shares, sep=", ", flush=True
        )


def intervals_cover(fit, truth):
    """Whether each true loading, correlation and score lies in the fit's 90% interval."""
    order, signs, _ = matched(truth.loadings, fit.loadings.to_numpy())
    traits = fit.traits
    above = np.triu_indices(len(order), 1)

    def cover(name, values):
        low, high = traits[name].sel(estimate=["low", "high"]).transpose("estimate", ...).values
        return (low <= values) & (values <= high)

    correlations = truth.correlations[np.ix_(order, order)] * np.outer(signs, signs)
    errors = np.abs(traits["score"].values - truth.scores[:, order] * signs)
    return {
        "loadings": cover("loadings", truth.loadings[:, order] * signs),
        "correlations": cover("correlations", correlations)[above],
        "scores": errors <= 1.645 * traits["score_error"].values,
    }


def speed(options, seeds):
    """Default fits once compiled, in CPU seconds and in baseline processes."""
    baseline = cpu_seconds(YARDSTICK)
    print(f"A baseline process takes {baseline:.1f} s.\ndata, seed, s, baseline processes")
    for path in options.files:
        table = answers_and_key(path)[0]
        ibp.fit(MODEL, table, seed=seeds.stop)
        for seed in seeds:
            began = time.process_time()
            ibp.fit(MODEL, table, seed=seed)
            seconds = time.process_time() - began
            print(f"{path.stem}, {seed}, {seconds:.1f}, {seconds / baseline:.2f}", flush=True)


def main():
    parts = {part.__name__: part for part in (keyed, coverage, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options, range(options.first_seed, options.first_seed + options.seeds))


if __name__ == "__main__":
    main()
