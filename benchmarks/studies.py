"""On how many seeds each claim of the transformed IBP paper holds, and the agreement with people.

python -m benchmarks.studies [STUDY[:SETTINGS[:SHIFTS]] ...] [--seeds 10] [--first-seed 0]
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd

from ibpzoo.experiments.agreement import POOLED, correlations
from ibpzoo.experiments.running import conduct
from ibpzoo.experiments.studies import STUDIES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    variants = ["one-or-two:paper:both", "one-or-two:counted", "one-or-two:counted-apart"]
    parser.add_argument("studies", nargs="*", default=[*STUDIES, *variants, "invariance-type:fine"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for each seed's scores")
    options = parser.parse_args()
    for given in options.studies:
        name, settings, shifts, *_ = *given.split(":"), "", ""
        study, counts, tables, agreement = STUDIES[name], [], [], []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            shown = study.stimuli(seed)
            with_ibp = study.rated and not settings  # once for each study is enough
            fits, _, claims, table = conduct(
                study, shown, settings or "paper", shifts or study.shifts, seed, with_ibp=with_ibp
            )
            claims += [(f"{condition} converged", fit.converged) for condition, fit in fits.items()]
            counts.append([holds for _, holds in claims])
            tables.append(table.set_index(["condition", "test"]))
            figures = re.findall(r"[+-][\d.]+ nats", str(claims))
            if "rating" in table:
                agreement.append(correlations(table))
                figures.append(f"Spearman {agreement[-1].loc['ours', ('Spearman', POOLED)]:.3f}")
                figures.append(f"Pearson {agreement[-1].loc['ours', ('Pearson', POOLED)]:.3f}")
            failed = (f"NOT: {text}." for text, holds in claims if not holds)
            print(given, seed, *figures, *failed, flush=True)
        for (text, _), count in zip(claims, np.sum(counts, 0), strict=True):
            print(f"{count:3} of {options.seeds}  {text.split(' (')[0]}")
        for each in (tables, agreement) if study.rated else ():
            if each:
                levels = list(range(each[0].index.nlevels))
                medians = pd.concat(each).groupby(level=levels, sort=False).median()
                print(medians.round(3).to_string(), flush=True)
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
            by_seed = pd.concat(dict(enumerate(tables, options.first_seed)), names=["seed"])
            by_seed.to_csv(options.out / f"{given.replace(':', '-')}.csv")


if __name__ == "__main__":
    main()
