"""Whether ``arviz.compare`` prefers the model that made the data.

python -m benchmarks.comparing [--seed 100]
"""

import argparse
import time

import arviz
import numpy as np

import ibpzoo as ibp

from .planted import scenes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    seed = parser.parse_args().seed
    X, results = scenes(np.random.default_rng(seed)).X, {}
    for model in ibp.IBP(), ibp.TransformedIBP():
        name, began = type(model).__name__, time.perf_counter()
        fit = ibp.fit(model, X, seed=seed, progress=False)
        fitted = time.perf_counter()
        results[name] = fit.to_arviz(log_likelihood=True)
        ratio = (time.perf_counter() - fitted) / (fitted - began)
        doubtful = int((arviz.loo(results[name], pointwise=True).pareto_k > 0.7).sum())
        print(
            f"{name}: {fit.n_features} features, {doubtful} rows with Pareto k above 0.7. "
            f"The log-likelihood took {ratio:.1f} times as long as the fit."
        )
    print(arviz.compare(results).to_string())


if __name__ == "__main__":
    main()
