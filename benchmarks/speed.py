"""Our sampler beside NumPyro's and the papers', one chain each, on the same data in one run.

python -m benchmarks.speed [TASK ...] [--repeats 5] [--limit 30]

Each sampler starts with no features and is looked at after every step. Only its steps are
timed. A run that does not reach the truth counts as the limit. The papers' samplers are told
the true hyperparameters, while ours and NumPyro's learn them.
"""

import argparse
import dataclasses

import jax
import numpy as np
from numpyro.infer import NUTS, DiscreteHMCGibbs, init_to_median, log_likelihood

import ibpzoo as ibp
from ibpzoo.analysis.exporting import arviz

from .collapsed_gibbs import CollapsedGibbs
from .planted import TASKS
from .recovery import model_for
from .row_by_row import RowByRow
from .stepping import Look, first_call_overhead, measure, ours


def papers(planted, seed):
    features = planted.features
    if planted.moves:
        density = features.sum() / len(features) / planted.X[0].size
        sampler = RowByRow(planted.X, 0.99, 0.05, density, 0.8, seed)
    else:
        flat = features.reshape(len(features), -1)
        x = planted.X.reshape(len(planted.X), -1)
        residual = x - x @ np.linalg.pinv(flat) @ flat
        noise = np.sqrt((residual**2).sum(1).mean() / (flat.shape[1] - len(flat)))
        alpha = len(flat) / np.log(len(x))
        sampler = CollapsedGibbs(planted.X, noise, np.sqrt((flat**2).mean()), alpha, seed)

    def look():
        features, usage, fit = sampler.look()
        return Look(features, usage, [fit])

    while True:
        sampler.sweep()
        yield look


def numpyro(planted, seed):
    X = planted.X
    model = dataclasses.replace(model_for(planted).resolved(X, X.shape[1:]), max_features=16)
    # Gibbs over 225 positions would evaluate the whole model 225 times for each of them.
    kernel = DiscreteHMCGibbs(
        NUTS(model, init_strategy=init_to_median), modified=True, random_walk=planted.moves
    )
    state = kernel.init(jax.random.PRNGKey(seed), 100, None, (X,), {})
    state = state._replace(z={**state.z, "Z": 0 * state.z["Z"]})
    step = jax.jit(lambda state: kernel.sample(state, (X,), {})).lower(state).compile()
    constrain = jax.jit(kernel.postprocess_fn((X,), {}))

    def look():
        sites = constrain(state.z)
        usage, features = np.asarray(sites["Z"]).mean(0), np.asarray(sites["features"])
        fit = log_likelihood(model, sites, X, batch_ndims=0)["X"].sum()
        return Look(features[usage > 0], usage[usage > 0], [float(fit)])

    yield None  # all of this was compiling
    while True:
        state = jax.block_until_ready(step(state))
        yield look


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tasks", nargs="*", default=["blocks-100", "blocks-1000", "gaussian", "scenes"]
    )
    parser.add_argument("--repeats", type=int, default=5, help="data sets for each task")
    parser.add_argument(
        "--numpyro-repeats", type=int, default=2, help="of which NumPyro runs these"
    )
    parser.add_argument("--limit", type=float, default=30, help="seconds for one run")
    options = parser.parse_args()
    print(f"ibpzoo {ibp.__version__}, JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    print("task, sampler, reached, mean s, median s, mean/ours, sweep ms, ESS/s, compile s")
    for task in options.tasks:
        data = [TASKS[task](np.random.default_rng(seed)) for seed in range(options.repeats)]
        samplers = {"ibpzoo": ours, "Numba": papers, "NumPyro": numpyro}
        if data[0].X.size > 10**5:  # one of its sweeps would evaluate the model 160,000 times
            del samplers["NumPyro"]
        for name, sampler in samplers.items():
            sets = data[: options.numpyro_repeats] if sampler is numpyro else data
            steps = {ours: 45, papers: 1}.get(sampler)
            compiling = first_call_overhead(sampler, data[0], steps) if steps else 0
            runs = [
                measure(sampler(p, i), p, options.limit, arviz().ess) for i, p in enumerate(sets)
            ]
            reached, seconds, ess_rate, sweep = np.transpose([outcome for outcome, _ in runs])
            if sampler is ours:
                baseline = seconds.mean()
            print(
                f"{task}, {name}, {reached.sum():.0f}/{len(sets)}, {seconds.mean():.3g}, "
                f"{np.median(seconds):.3g}, {seconds.mean() / baseline:.0f}, "
                f"{1000 * np.median(sweep):.3g}, {np.median(ess_rate):.3g}, "
                f"{compiling + runs[0][1]:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
