"""How long a user waits for a first answer, in CPU seconds of whole processes.

python -m benchmarks.starting [table] [models] [folds] [life] [--against CHECKOUT]

With no part named, it runs ``table``.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parents[1]

YARDSTICK = """
import jax, numpy as np, numpyro, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

def model(x, y):
    slopes = numpyro.sample("slopes", dist.Normal(0, 1).expand([5]))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    numpyro.sample("y", dist.Normal(x @ slopes, noise), obs=y)

rng = np.random.default_rng(0)
x = rng.normal(size=(300, 5))
mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
mcmc.run(jax.random.key(0), x, x @ rng.normal(size=5) + rng.normal(size=300))
mcmc.print_summary()
"""

OPENING = """
import numpy as np, ibpzoo as ibp
from benchmarks import planted

rng = np.random.default_rng(0)

def table(n, d):
    return (rng.random((n, 4)) < 0.3) @ rng.normal(size=(4, d)) + 0.5 * rng.normal(size=(n, d))

def covers(n, d):
    return 1.0 * (rng.random((n, 4)) < 0.3) @ (rng.random((4, d)) < 0.3)

def answer(model, X, **given):
    print(ibp.fit(model, X, seed=0, **given).summary())
"""

_POSED = "X = planted.sprites(rng, n=60, k=2, size=10).X; turns = ibp.Rotations([0, 90, 180, 270])"
_CLASSES = "data = planted.classes(rng)"
MODELS = {
    "linear-Gaussian": "answer(ibp.IBP(), table(300, 36))",
    "gaps": "X = table(300, 36); answer(ibp.IBP(), np.where(rng.random(X.shape) < 0.1, np.nan, X))",
    "noisy-OR": "answer(ibp.IBP(), rng.random((300, 36)) > 0.97 * 0.1**covers(300, 36))",
    "Poisson": "answer(ibp.IBP(ibp.Poisson()), rng.poisson(3 * 3**covers(300, 36)))",
    "translations": "answer(ibp.TransformedIBP(), planted.scenes(rng).X)",
    "rotations": f"{_POSED}\n"
    "answer(ibp.TransformedIBP(None, ibp.Translations() * turns, (5, 5)), X)",
    "types": f"{_POSED}\n"
    "types = {'moves': ibp.Translations(), 'turns': ibp.Translations() * turns}\n"
    "answer(ibp.TypedTransformedIBP(types=types, feature_shape=(5, 5)), X)",
    "LGM": f"{_CLASSES}; answer(ibp.SupervisedGaussianIBP(), data.X, labels=data.y)",
    "LPM": f"{_CLASSES}; answer(ibp.SupervisedProbitIBP(), data.X, labels=data.y)",
}

FOLDS = """
import time, jax
from sklearn.model_selection import KFold

X, compiled = table(303, 36), []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
)
for train, test in KFold(5).split(X):
    began, before = time.process_time(), sum(compiled)
    features = ibp.IBPFeatures(random_state=0).fit(X[train])
    features.transform(X[test]), features.score(X[test])
    print(f"{len(train)}, {sum(compiled) - before}, {time.process_time() - began:.1f}", flush=True)
"""

LIFE = """
import time, warnings, psutil

warnings.simplefilter("ignore")
for number in range(1, 101):
    n, d = np.exp(rng.uniform(np.log([20, 3]), np.log([2000, 200]))).round().astype(int)
    ibp.fit(ibp.IBP(), table(n, d), seed=0, draws=50, warmup=80).summary()
    if number % 10 == 0:
        me = psutil.Process()
        held, maps = me.memory_info().rss / 1e9, len(me.memory_maps(grouped=False))
        print(f"{number}, {held:.2f}, {maps}, {time.process_time():.0f}", flush=True)
"""


def cpu_seconds(code, cache=None, checkout=HERE, quiet=True):
    """Of a new process. Its cache is this folder, or else an empty one."""
    kept = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    kept.pop("IBPZOO_CACHE_DIR", None)  # it would overrule the folder that is named below
    with tempfile.TemporaryDirectory() as empty:
        if "ibpzoo" in code and checkout == HERE:
            kept["JAX_COMPILATION_CACHE_DIR"] = cache or empty
        before, output = os.times(), subprocess.DEVNULL if quiet else None
        subprocess.run(
            [sys.executable, "-c", code], cwd=checkout, env=kept, stdout=output, check=True
        )
    return sum(os.times()[2:4]) - sum(before[2:4])


def table(options):
    print("round, yardstick s, cold s, warm s, cold ratio, warm ratio")
    ratios = []
    for number in range(1, options.rounds + 1):
        with tempfile.TemporaryDirectory() as cache:
            fits = (f"{OPENING}answer(ibp.IBP(), table{shape})" for shape in ((300, 36), (280, 34)))
            unit, (cold, warm) = cpu_seconds(YARDSTICK), [cpu_seconds(f, cache) for f in fits]
        ratios.append((cold / unit, warm / unit))
        shown = f"{unit:.1f}, {cold:.1f}, {warm:.1f}, {cold / unit:.2f}, {warm / unit:.2f}"
        print(f"{number}, {shown}", flush=True)
    cold, warm = map(statistics.median, zip(*ratios, strict=True))
    print(f"median, , , , {cold:.2f}, {warm:.2f}")


def models(options):
    print("model, cold s, warm s" + ", the other checkout's s, ratio" * bool(options.against))
    for name in options.only or MODELS:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (cpu_seconds(OPENING + MODELS[name], cache) for _ in range(2))
        line = f"{name}, {cold:.1f}, {warm:.1f}"
        if options.against:
            other = cpu_seconds(OPENING + MODELS[name], checkout=options.against)
            line += f", {other:.1f}, {other / cold:.1f}"
        print(line, flush=True)


def folds(options):
    print("training rows, programs compiled, s", flush=True)
    cpu_seconds(OPENING + FOLDS, quiet=False)


def life(options):
    print("tables, GB, memory maps, s", flush=True)
    cpu_seconds(OPENING + LIFE, quiet=False)


def main():
    parts = {part.__name__: part for part in (table, models, folds, life)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["table"], help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3, help="for table")
    parser.add_argument("--only", nargs="+", choices=MODELS, help="for models")
    parser.add_argument("--against", type=Path, help="for models: another checkout to time")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {min(unknown)}. Choose from {', '.join(parts)}.")
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
