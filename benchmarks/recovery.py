"""How often a default fit finds the planted features, on fresh data and a fresh seed each time.

python -m benchmarks.recovery [TASK ...] [--fits 20] [--first-seed 0]
"""

import argparse
import time

import numpy as np

import ibpzoo as ibp

from .planted import TASKS, VARIANTS, found


def model_for(planted):
    moves, turns, sizes = ibp.Translations(), ibp.Rotations([0, 90, 180, 270]), ibp.Scalings([1, 2])
    if planted.poses == "typed":
        types = {"turns": moves * turns, "grows": moves * sizes}
        return ibp.TypedTransformedIBP(types=types, feature_shape=planted.frame)
    likelihood = ibp.Poisson() if planted.counts else None
    if planted.moves:
        transforms = moves * turns * sizes if planted.poses else moves
        return ibp.TransformedIBP(likelihood, transforms, feature_shape=planted.frame)
    return ibp.IBP(likelihood)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS | VARIANTS))
    parser.add_argument("--fits", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print each fit's summary")
    options = parser.parse_args()
    print(f"{'task':20}{'found':>8}{'converged':>11}{'all checks':>12}", end="")
    print(f"{'first fit':>11}{'later fits':>12}")
    for task in options.tasks:
        results = []
        for seed in range(options.first_seed, options.first_seed + options.fits):
            planted = (TASKS | VARIANTS)[task](np.random.default_rng(seed))
            began = time.perf_counter()
            fit = ibp.fit(model_for(planted), planted.X, seed=seed, progress=False)
            right = found(
                planted, fit.features, fit.codes.mean("row"), types=getattr(fit, "types", None)
            )
            seconds, passed = time.perf_counter() - began, fit.checks["passed"].all()
            results.append((right, fit.converged, passed, seconds))
            if options.verbose or not (right and passed):
                print(f"\n{task}, seed {seed}, found: {right}\n{fit.summary()}\n", flush=True)
        right, converged, passed, seconds = np.transpose(results)
        print(
            f"{task:20}{f'{right.sum():.0f}/{len(right)}':>8}{converged.sum():11.0f}"
            f"{passed.sum():12.0f}"
            f"{seconds[0]:10.1f}s{np.median(seconds[1:] if len(right) > 1 else seconds):11.1f}s",
            flush=True,
        )


if __name__ == "__main__":
    main()
