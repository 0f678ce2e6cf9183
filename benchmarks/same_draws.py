"""Whether a change to the code changed any result of any model, bit for bit.

python -m benchmarks.same_draws FILE.npz [CASE ...]

It writes the file if there is none, and otherwise compares with it. Run it before a change, and
after it on the same machine.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr

import ibpzoo as ibp

from . import planted

rng = np.random.default_rng(0)
TABLE = planted.gaussian(rng, 60, 3, 12).X
IMAGES = planted.sprites(rng, n=16, k=2, size=8).X
CLASSES = planted.classes(rng)
TYPES = {"turns": ibp.Rotations([0, 45, 90]), "grows": ibp.Scalings([1, 2])}
TURNS = ibp.Translations() * ibp.Rotations([0, 90])

FITS = {
    "gaussian": (ibp.IBP(), TABLE, {}),
    "missing": (ibp.IBP(ibp.LinearGaussian(1.0)), np.where(np.eye(60, 12), np.nan, TABLE), {}),
    "noisy-or": (ibp.IBP(), planted.binary(rng, 60, 3, 20).X, {}),
    "poisson": (ibp.IBP(ibp.Poisson()), planted.counts(rng, 60, 2, 12).X, {}),
    "moving": (ibp.TransformedIBP(feature_shape=5), planted.pulses(rng, 30, 2).X, {}),
    "turning": (ibp.TransformedIBP(None, TURNS, (5, 5)), IMAGES > 0.8, {}),
    "typed": (ibp.TypedTransformedIBP(types=TYPES, anchored=True), IMAGES > 0.8, {}),
    "lgm": (ibp.SupervisedGaussianIBP(), CLASSES.X, {"labels": CLASSES.y}),
    "lpm": (
        ibp.SupervisedProbitIBP(weights=None, coefficient_scale=None),
        CLASSES.X,
        {"labels": CLASSES.y, "base_codes": CLASSES.base},
    ),
}


def of_fit(model, X, given):
    fit = ibp.fit(model, X, **given, draws=20, warmup=48, chains=2, seed=0).sample_more(4)
    results = {**fit.posterior, "summary": str(fit), "encode": fit.encode(X[:4])}
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.nc"))
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            results |= tree.attrs
            for group, own in tree.children.items():
                results |= {f"{group}/{name}": a.values for name, a in own.data_vars.items()}
        results["loaded"] = str(ibp.load(path))
    return results


def of_larger_model():
    def model():
        Z = ibp.IBP(max_features=4).sites(TABLE)["Z"]
        beta = numpyro.sample("beta", dist.Normal().expand([4]))
        numpyro.sample("y", dist.Normal(Z @ beta, 1), obs=TABLE[:, 0])

    mcmc = numpyro.infer.MCMC(ibp.Kernel(model), num_warmup=10, num_samples=10, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return mcmc.get_samples()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", nargs="*", default=[*FITS, "larger"])
    options, now = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for case in options.cases:
        results = of_fit(*FITS[case]) if case in FITS else of_larger_model()
        now |= {f"{case} {name}": np.asarray(values) for name, values in results.items()}
    now = {name: a.astype(str) if a.dtype == object else a for name, a in now.items()}
    if not options.file.exists():
        return np.savez(options.file, **now)
    before = {n: a for n, a in np.load(options.file).items() if n.split()[0] in options.cases}
    changed = [n for n, a in before.items() if n not in now or a.tobytes() != now[n].tobytes()]
    print(f"{len(before) - len(changed)} of {len(before)} arrays are the same.", *changed, sep="\n")
    print("New:", *sorted(now.keys() - before.keys()), sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
