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
from matplotlib.backends.backend_agg import FigureCanvasAgg

import ibpzoo as ibp

from . import planted, recordings, sprites, tables

rng = np.random.default_rng(0)
TABLE = planted.gaussian(rng, 60, 3, 12).X
IMAGES = planted.sprites(rng, n=16, k=2, size=8).X
CLASSES = planted.classes(rng)
TYPES = {"turns": ibp.Rotations([0, 45, 90]), "grows": ibp.Scalings([1, 2])}
TURNS = ibp.Translations() * ibp.Rotations([0, 90])
CLIP = ibp.Translations(edges="clip")
WITH_GAPS = np.where(np.eye(60, 12), np.nan, TABLE)
MIXED = tables.hide(tables.planted_table(np.random.default_rng(0), n=60, k=2, each=1)[0], 0)[0]
FILM = sprites.planted(np.random.default_rng(0), frames=16, side=14, size=5).X
RECORDING = recordings.planted(np.random.default_rng(0), 1500, 12, noise=0.1).X
LARGE = planted.gaussian(np.random.default_rng(0), 4200, 3, 32).X
CHANCES = np.random.default_rng(0).random(LARGE.shape)

FITS = {
    "gaussian": (ibp.IBP(), TABLE, {}),
    "missing": (ibp.IBP(ibp.LinearGaussian(1.0)), WITH_GAPS, {}),
    "noisy-or": (ibp.IBP(), planted.binary(rng, 60, 3, 20).X, {}),
    "poisson": (ibp.IBP(ibp.Poisson()), planted.counts(rng, 60, 2, 12).X, {}),
    "moving": (ibp.TransformedIBP(feature_shape=5), planted.pulses(rng, 30, 2).X, {}),
    "turning": (ibp.TransformedIBP(None, TURNS, (5, 5)), IMAGES > 0.8, {}),
    "typed": (ibp.TypedTransformedIBP(types=TYPES, anchored=True), IMAGES > 0.8, {}),
    "heavy": (ibp.IBP(ibp.LinearGaussian(heavy_tails=True)), WITH_GAPS, {}),
    "mixed": (ibp.IBP(ibp.Mixed()), MIXED, {}),
    "graded": (ibp.IBP(ibp.Mixed(heavy_tails=True), amplitudes="signed"), MIXED, {}),
    "positive": (ibp.IBP(amplitudes="positive"), WITH_GAPS, {}),
    "large-missing": (ibp.IBP(), np.where(CHANCES < 0.2, np.nan, LARGE), {}),
    "large-few-known": (ibp.IBP(), np.where(CHANCES < 0.92, np.nan, LARGE), {}),
    "large-few-ones": (ibp.IBP(), np.quantile(LARGE, 0.85) < LARGE, {}),
    "repeats": (
        ibp.TransformedIBP(None, CLIP, 16, repeats=True, amplitudes="signed"),
        RECORDING,
        {},
    ),
    "clipped": (ibp.TransformedIBP(None, CLIP, (5, 5)), IMAGES > 0.8, {}),
    "opaque": (ibp.TransformedIBP(ibp.Opaque(), CLIP, (7, 7)), FILM, {}),
    "lgm": (ibp.SupervisedGaussianIBP(), CLASSES.X, {"labels": CLASSES.y}),
    "lpm": (
        ibp.SupervisedProbitIBP(weights=None, coefficient_scale=None),
        CLASSES.X,
        {"labels": CLASSES.y, "base_codes": CLASSES.base},
    ),
}


def of_fit(model, X, given):
    """A short fit's draws and predictions, and all that it writes to a file."""
    fit = ibp.fit(model, X, **given, draws=20, warmup=48, chains=2, seed=0).sample_more(4)
    results = {**fit.posterior, "summary": str(fit), **of_predictions(fit, X)}
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.nc"))
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            results |= {name: tree.attrs[name] for name in ("model", "run")}
            for name, group in tree.children.items():
                results |= {f"{name}/{key}": a.values for key, a in group.data_vars.items()}
        results["loaded"] = str(ibp.load(path))
        fit.report(path := Path(folder, "fit.html"), rows=True)
        results["report"] = path.read_text(encoding="utf-8")
    return results


def of_predictions(fit, X):
    """Every prediction for the first rows, or the message with which it is refused."""
    rows = X[:4]
    with_gaps = (
        rows * np.where(np.arange(rows.shape[-1]) == 1, np.nan, 1) if X is not MIXED else rows
    )
    calls = {
        "encode": lambda: fit.encode(rows),
        "amplitudes": lambda: fit.encode(rows, amplitudes=True),
        "score": lambda: fit.score(rows),
        "impute": lambda: fit.impute(with_gaps),
        "copies": lambda: fit.impute(with_gaps, draws=2),
        "occurrences": lambda: fit.occurrences(rows),
        "locate": lambda: fit.locate(rows).to_array(),
        "segment": lambda: fit.segment(rows),
        "features picture": lambda: pixels_of(fit.plot_features()),
        "parts picture": lambda: pixels_of(fit.plot_parts(rows)),
        "simulated": lambda: ibp.simulate(fit.model, 3, X.shape[1:], seed=0)["X"],
    }
    if len(X) < len(LARGE):
        calls["log-likelihood"] = lambda: (
            fit.to_arviz(log_likelihood=True, draws=2).log_likelihood.X
        )
        calls["replicates"] = lambda: (
            fit.to_arviz(posterior_predictive=True, draws=2).posterior_predictive.X
        )
    results = {}
    for name, call in calls.items():
        try:
            results[name] = call()
        except ValueError as refusal:
            results[name] = str(refusal)
    return results


def pixels_of(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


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
        return np.savez_compressed(options.file, **now)
    before = {n: a for n, a in np.load(options.file).items() if n.split()[0] in options.cases}
    changed = [n for n, a in before.items() if n not in now or a.tobytes() != now[n].tobytes()]
    print(f"{len(before) - len(changed)} of {len(before)} arrays are the same.", *changed, sep="\n")
    print("New:", *sorted(now.keys() - before.keys()), sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
