"""On how many seeds each claim of the transformed IBP paper holds.

python -m benchmarks.studies [STUDY[:SETTINGS] ...] [--seeds 10] [--first-seed 0]
"""

import argparse
import re

import numpy as np
import pandas as pd

from ibpzoo.experiments.running import conduct
from ibpzoo.experiments.studies import STUDIES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[*STUDIES, "invariance-type:one-feature"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for given in options.studies:
        name, _, settings = given.partition(":")
        study, counts, scores = STUDIES[name], [], []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            outcome = conduct(study, study.stimuli(seed), settings or "paper", seed)
            claims = outcome.claims + [
                (f"{n} converged", f.converged) for n, f in outcome.fits.items()
            ]
            counts.append([holds for _, holds in claims])
            scores.append(outcome.scores)
            figures = re.findall(r"[+-][\d.]+ nats", str(claims))
            print(
                given,
                seed,
                *figures,
                *(f"NOT: {t}." for t, holds in claims if not holds),
                flush=True,
            )
        for (text, _), count in zip(claims, np.sum(counts, 0), strict=True):
            print(f"{count:3} of {options.seeds}  {text.split(' (')[0]}")
        if study.rated:
            print(pd.concat(scores).groupby(level=0, sort=False).median().round(1), flush=True)


if __name__ == "__main__":
    main()
