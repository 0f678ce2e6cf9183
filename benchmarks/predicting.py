"""What predictions for new rows cost, beside a default fit of as many rows.

    python -m benchmarks.predicting [MODEL ...] [--rows 1000] [--seed 0]

The data is planted, and times are CPU seconds once compiled. ``impute`` is given rows with a fifth
of their cells hidden, and its error is the root mean square over those. ``one`` is the milliseconds
that encoding a single row takes.
"""

import argparse
import time
import warnings

import numpy as np

import ibpzoo as ibp
from benchmarks import planted


def table(rng, n, noise=0.5):
    features = rng.normal(size=(6, 36))
    return (rng.random((n, 6)) < 0.3) @ features + noise * rng.normal(size=(n, 36))


def covers(rng, n):
    features = 1.0 * (rng.random((6, 36)) < 0.25)
    return 1.0 * (rng.random((n, 36)) > 0.97 * 0.1 ** ((rng.random((n, 6)) < 0.3) @ features))


def answers(rng, n):
    traits = rng.normal(size=(n, 3)).repeat(5, 1)
    return np.digitize(traits + 0.8 * rng.normal(size=traits.shape), [-1.5, -0.5, 0.5, 1.5]) + 1.0


MODELS = {
    "gaussian": (ibp.IBP(), table),
    "noisy-or": (ibp.IBP(), covers),
    "questionnaire": (ibp.IBP(ibp.Mixed(), amplitudes="signed"), answers),
    "moving": (
        ibp.TransformedIBP(feature_shape=(5, 5)),
        lambda rng, n: 1.0 * planted.sprites(rng, n=n, k=3, size=12).X,
    ),
}


def timed(function, *arguments, **keywords):
    """A call's result, and the CPU seconds of the same call when it is made again."""
    function(*arguments, **keywords)
    began = time.process_time()
    return function(*arguments, **keywords), time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("model, fit s, encode s, impute s, score s, one ms, impute's error, mean score")
    for name in options.models:
        model, make = MODELS[name]
        rng = np.random.default_rng(options.seed)
        train, new = np.split(make(rng, 2 * options.rows), 2)
        hidden = rng.random(new.shape) < 0.2
        fit, fitting = timed(ibp.fit, model, train, seed=options.seed)
        encoding = timed(fit.encode, new)[1]
        filled, imputing = timed(fit.impute, np.where(hidden, np.nan, new))
        scores, scoring = timed(fit.score, new)
        one = 1000 * timed(fit.encode, new[:1])[1]
        error = np.sqrt(((np.asarray(filled) - new)[hidden] ** 2).mean())
        times = ", ".join(f"{seconds:.2f}" for seconds in (fitting, encoding, imputing, scoring))
        print(f"{name}, {times}, {one:.0f}, {error:.4f}, {np.mean(scores).item():.3f}", flush=True)


if __name__ == "__main__":
    main()
