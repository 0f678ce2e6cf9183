"""Whether a default fit resists outliers, and whether its verdict can be believed.

python -m benchmarks.outliers spoiled [--models linear mixed imputer] [--kinds ...] [--seeds 20]
python -m benchmarks.outliers verdict [--seeds 20]

``spoiled`` plants three features in a table, hides a tenth of its cells, and spoils the rest in one
way. It counts the fits that find the features, and divides their imputation error by that on the
clean table, or for t(3) noise by that with ``heavy_tails=True``. ``verdict`` counts the clean fits
that pass all four checks, and sets the error that they state beside the error on the hidden cells.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import ibpzoo as ibp

KINDS = "wild row", "wild cell", "code", "t(3) noise"

SHAPES = (200, 12), (100, 36), (30, 200), (20, 8)
"""The rows and columns of the tables for ``verdict``: usual, then wide, then tiny."""


def planted_table(rng, rows=200, columns=12, count=3, noise=0.3, degrees=None):
    """A table, its features and their codes. ``degrees`` makes the noise Student's t."""
    features = rng.normal(size=(count, columns))
    codes = rng.random((rows, count)) < 0.4
    errors = (
        rng.standard_t(degrees, (rows, columns)) if degrees else rng.normal(size=(rows, columns))
    )
    return codes @ features + noise * errors, features, codes


def spoiled(kind, X, rng):
    """A copy of a table with one kind of gross error, and which of its rows are still sound."""
    X, sound = X.copy(), np.ones(len(X), bool)
    known = np.argwhere(~np.isnan(X))
    row, column = known[rng.integers(len(known))]
    if kind == "wild row":
        X[row] *= 1000
        sound[row] = False
    elif kind == "wild cell":
        X[row, column] = 1e9
    elif kind == "code":
        rows = np.flatnonzero(~np.isnan(X[:, column]))
        X[rng.choice(rows, len(X) // 10, replace=False), column] = -99
    return X, sound


def has_codes(fit, codes):
    """Whether each planted feature's rows are some feature's, and no other is in 2% of the rows."""
    found = fit.codes.values
    if found.shape[1] < codes.shape[1]:
        return False
    likeness = np.abs(np.corrcoef(codes.T, found.T)[: codes.shape[1], codes.shape[1] :])
    others = np.delete(found, likeness.argmax(1), 1)
    return bool((likeness.max(1) > 0.9).all() and (others.mean(0) < 0.02).all())


def fitted(model, X, seed, draws, heavy_tails=None):
    """A fit by one of the three ways, and the table as it fills it."""
    if model == "imputer":
        given = ibp.IBP(ibp.LinearGaussian(heavy_tails=True)) if heavy_tails else None
        imputer = ibp.IBPImputer(given, draws=draws, random_state=seed)
        return imputer.fit(X).fit_, imputer.transform(X)
    kind = ibp.Mixed if model == "mixed" else ibp.LinearGaussian
    fit = ibp.fit(ibp.IBP(kind(heavy_tails=heavy_tails)), pd.DataFrame(X), seed=seed, draws=draws)
    return fit, fit.impute().to_numpy()


def error(truth, filled, judged):
    return np.sqrt((((filled - truth) / truth.std(0))[judged] ** 2).mean())


def spoiled_fits(options):
    for model in options.models:
        results = {kind: [] for kind in options.kinds}
        for seed in options.every_seed:
            reference = None
            for kind in options.kinds:
                rng, heavy = np.random.default_rng(seed), kind == "t(3) noise"
                truth, _, codes = planted_table(rng, degrees=3 if heavy else None)
                hidden = np.random.default_rng([seed, 1]).random(truth.shape) < 0.1
                clean = np.where(hidden, np.nan, truth)
                X, sound = spoiled(kind, clean, rng)
                fit, filled = fitted(model, X, seed, options.draws)
                if heavy and fit.model.likelihood.heavy_tails:  # it then is that fit, draw for draw
                    against = filled
                elif heavy:
                    against = fitted(model, X, seed, options.draws, True)[1]
                else:
                    reference = reference or fitted(model, clean, seed, options.draws)
                    against = reference[1]
                judged = hidden & sound[:, None]
                ratio = error(truth, filled, judged) / error(truth, against, judged)
                results[kind].append(
                    (has_codes(fit, codes), ratio, fit.model.likelihood.heavy_tails)
                )
                if options.verbose:
                    print(model, kind, seed, results[kind][-1], fit.n_features, flush=True)
        for kind, lines in results.items():
            right, ratios, heavy = np.transpose(lines)
            print(
                f"{model}, {kind}: features found in {right.sum():.0f} of {len(right)}, heavy "
                f"tails in {heavy.sum():.0f}, error ratio {ratios.mean():.3f} and at most "
                f"{ratios.max():.3f}",
                flush=True,
            )


def verdicts(options):
    for rows, columns in SHAPES:
        results = []
        for seed in options.every_seed:
            rng = np.random.default_rng(seed)
            truth = planted_table(rng, rows, columns, count=2 if rows < 30 else 3)[0]
            hidden = rng.random(truth.shape) < 0.1
            X = np.where(hidden, np.nan, truth)
            fit = ibp.fit(ibp.IBP(), X, seed=seed, draws=options.draws)
            means = np.broadcast_to(np.nanmean(X, 0), X.shape)
            measured = error(truth, fit.impute(), hidden) / error(truth, means, hidden)
            stated = fit._verdict._usefulness.relative_error
            results.append((fit.checks["passed"].all(), stated, measured, len(fit.discounted) > 0))
            if options.verbose and not results[-1][0]:
                print(seed, fit.checks[~fit.checks["passed"]]["detail"].to_dict(), flush=True)
        passed, stated, measured, discounted = np.transpose(results)
        print(
            f"{rows} x {columns}: all checks pass in {passed.sum():.0f} of {len(passed)}, cells "
            f"discounted in {discounted.sum():.0f}. Relative error stated {stated.mean():.2f}, "
            f"measured {measured.mean():.2f}",
            flush=True,
        )


def main():
    jobs = {"spoiled": spoiled_fits, "verdict": verdicts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--models", nargs="+", default=["linear", "mixed", "imputer"])
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--draws", type=int)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    options.every_seed = range(options.first_seed, options.first_seed + options.seeds)
    warnings.simplefilter("ignore")
    jobs[options.job](options)


if __name__ == "__main__":
    main()
