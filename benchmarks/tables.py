"""Mixed tables: imputation beside its rivals, and planted features.

python -m benchmarks.tables imputing FILE.csv ... [--seeds 3] [--first-seed 0] [--no-rivals]
python -m benchmarks.tables planted [--seeds 20] [--amplitudes KIND]
python -m benchmarks.tables growth FILE.csv

Every fit is of ``IBP(Mixed(), amplitudes="signed")``, with a fifth of the known cells hidden.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ibpzoo as ibp

MODEL = ibp.IBP(ibp.Mixed(), amplitudes="signed")
ROUNDS = 5
"""Of iterated boosting."""


def hide(table, seed):
    hidden = (np.random.default_rng(seed).random(table.shape) < 0.2) & table.notna()
    return table.mask(hidden), hidden


def kinds_of(table):
    """For the measure and the rivals alone."""
    text = {
        name: table[name].dtype.kind not in "iuf" or table[name].nunique() == 2 for name in table
    }
    return {
        n: "category" if text[n] else "ordinal" if table[n].nunique() <= 16 else "number"
        for n in table
    }


def error(table, hidden, filled):
    """That of Nazábal and others (2020): the mean over columns, each in its own range."""
    each = []
    for name, kind in kinds_of(table).items():
        true, guess = table[name][hidden[name]], filled[name][hidden[name]]
        if kind == "category":
            each.append((true != guess).mean())
        else:
            misses = (true - guess.astype(float)).abs() / np.ptp(table[name].dropna())
            each.append(misses.mean() if kind == "ordinal" else np.sqrt((misses**2).mean()))
    return np.mean(each)


def by_mean(table, seed=None):
    usual = {
        "category": lambda a: a.mode()[0],
        "ordinal": pd.Series.median,
        "number": pd.Series.mean,
    }
    return table.fillna({name: usual[kind](table[name]) for name, kind in kinds_of(table).items()})


def by_iterative_imputer(table, seed):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    kinds, parts = kinds_of(table), {}
    for name, kind in kinds.items():
        own = pd.get_dummies(table[name], dtype=float) if kind == "category" else table[[name]]
        parts[name] = own.mask(table[name].isna(), axis=0)
    wide = pd.concat(parts, axis=1).astype(float)
    owners = wide.columns.codes[0]

    class ByOtherColumns(IterativeImputer):
        """A category's levels are missing together, so they must not predict each other."""

        def _get_neighbor_feat_idx(self, n_features, feat_idx, abs_corr_mat):
            return np.flatnonzero(owners != owners[feat_idx])

    centre, spread = wide.mean(), wide.std().replace(0, 1)
    wide[:] = ByOtherColumns(random_state=seed).fit_transform((wide - centre) / spread)
    wide = wide * spread + centre
    best = {"category": lambda a: a.idxmax(axis=1), "ordinal": lambda a: a.iloc[:, 0].round()}
    return pd.DataFrame({n: best.get(k, lambda a: a.iloc[:, 0])(wide[n]) for n, k in kinds.items()})


def by_boosting(table, seed):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kinds = kinds_of(table)
    filled = by_mean(table).astype({n: "category" for n, k in kinds.items() if k == "category"})
    for name in [*table.columns[table.isna().any()]] * ROUNDS:
        missing, others = table[name].isna(), filled.drop(columns=name)
        kind = (
            HistGradientBoostingClassifier
            if kinds[name] == "category"
            else HistGradientBoostingRegressor
        )
        guess = (
            kind(random_state=seed)
            .fit(others[~missing], table[name][~missing])
            .predict(others[missing])
        )
        filled.loc[missing, name] = guess.round() if kinds[name] == "ordinal" else guess
    return filled


def timed(function, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    return function(*arguments), time.perf_counter() - wall, time.process_time() - cpu


def ours(table, seed):
    fit = ibp.fit(MODEL, table, seed=seed)
    return fit, fit.impute()


def imputing(options, seeds):
    print("table, seed, method, error, s, CPU s, coverage, features")
    rivals = [by_mean, by_iterative_imputer, by_boosting] * options.rivals
    for path in options.files:
        table = pd.read_csv(path).filter(regex="^(?!Unnamed)")
        numbers = [name for name, kind in kinds_of(table).items() if kind == "number"]
        for seed in seeds:
            given, hidden = hide(table, seed)
            for rival in rivals:
                filled, wall, cpu = timed(rival, given, seed)
                shown = f"{error(table, hidden, filled):.4f}, {wall:.1f}, {cpu:.1f}"
                print(f"{path.stem}, {seed}, {rival.__name__[3:]}, {shown}")
            (fit, filled), wall, cpu = timed(ours, given, seed)
            covered = np.nan
            if numbers:
                copies = fit.impute(draws=100)[numbers].to_numpy().reshape(100, len(table), -1)
                low, high = np.quantile(copies, [0.05, 0.95], axis=0, method="weibull")
                covered = (
                    ((low <= table[numbers]) & (table[numbers] <= high))
                    .to_numpy()[hidden[numbers]]
                    .mean()
                )
            shown = f"{error(table, hidden, filled):.4f}, {wall:.1f}, {cpu:.1f}"
            shown += f", {covered:.3f}, {fit.n_features}"
            print(f"{path.stem}, {seed}, ibpzoo, {shown}", flush=True)


def planted_table(rng, n=1000, k=4, each=4, amplitudes="signed"):
    """A table with columns of every kind, and its features' values in all but the categories."""
    width = 8 * each
    features = rng.choice([-1, 1], (k, width)) * rng.uniform(1.5, 2.5, (k, width))
    features *= (rng.permutation(width) % k == np.arange(k)[:, None]) | (
        rng.random((k, width)) < 0.1
    )
    has, degrees = rng.random((n, k)) < rng.uniform(0.25, 0.7, k), rng.normal(size=(n, k))
    loads = has * {"signed": degrees, "positive": np.abs(degrees), None: 1}[amplitudes]
    latent = loads @ features + rng.normal(size=(n, width))
    latent = (latent - latent.mean(0)) / (spread := latent.std(0))
    cells = {
        "real": lambda y: 3 * y - 1,
        "positive": lambda y: np.exp(y / 2),
        "count": lambda y: np.floor(np.exp(1 + 0.8 * y)),
        "binary": lambda y: y > rng.normal(0, 0.4),
        "ordinal": lambda y: np.digitize(y, [-1.2, -0.4, 0.3, 1.1]) + 1,
    }
    table = {
        f"{kind}{j}": cells[kind](latent[:, i * each + j])
        for i, kind in enumerate(cells)
        for j in range(each)
    }
    levels = (latent * spread)[:, 5 * each :].reshape(n, each, 3).argmax(2)
    table |= {f"category{j}": np.array(list("abc"))[levels[:, j]] for j in range(each)}
    return pd.DataFrame(table), (features / spread)[:, : 5 * each]


def found(fit, features):
    """Whether it has every planted feature with a cosine of 0.9, and no other."""
    own = fit.features.values[:, : features.shape[1]]
    cosines = np.abs(own @ features.T) / np.outer(
        *(np.linalg.norm(a, axis=1) for a in (own, features))
    )
    return len(own) == len(features) and bool((cosines.max(0) > 0.9).all())


def planted(options, seeds):
    results, amplitudes = [], None if options.amplitudes == "none" else options.amplitudes
    model = ibp.IBP(ibp.Mixed(), amplitudes=amplitudes)
    for seed in seeds:
        table, features = planted_table(np.random.default_rng(seed), amplitudes=amplitudes)
        fit, wall, _ = timed(lambda t=table, m=model, s=seed: ibp.fit(m, hide(t, s)[0], seed=s))
        results.append((found(fit, features), fit.converged))
        print(
            f"seed {seed}: {fit.n_features} features, found, converged {results[-1]}, {wall:.0f} s",
            flush=True,
        )
    print("Found {} and converged {}, of {}.".format(*np.sum(results, 0), len(results)))


def growth(options, seeds):
    """Short fits of rows drawn from a table, each timed once it is compiled."""
    print("rows, s, peak GB")
    table = pd.read_csv(options.files[0])
    model = ibp.IBP(ibp.Mixed(), amplitudes="signed", max_features=16)
    for rows in 5000, 50_000:
        given = hide(table.sample(rows, replace=True, random_state=0).reset_index(drop=True), 0)[0]
        for steps in 2, 32:
            wall = timed(
                lambda g=given, n=steps: ibp.fit(
                    model, g, warmup=n, draws=n // 2, chains=1, seed=0
                ).impute(draws=4)
            )[1]
        print(
            f"{rows}, {wall:.1f}, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}",
            flush=True,
        )


def main():
    parts = {part.__name__: part for part in (imputing, planted, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rivals", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--amplitudes", choices=("signed", "positive", "none"), default="signed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options, range(options.first_seed, options.first_seed + options.seeds))


if __name__ == "__main__":
    main()
