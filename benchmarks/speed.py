"""Our sampler beside NumPyro's and the papers', one chain each, on the same data in one run.

python -m benchmarks.speed [TASK ...] [--repeats 5] [--limit 30] [--by-hand]

Each sampler starts with no features, or the general engine with random ones, and is looked at
after every step. Only its steps are timed.
A run that does not reach the truth counts as the limit. The papers' samplers are told
the true hyperparameters, while ours and NumPyro's learn them.
"""

import argparse
import dataclasses
import itertools

import jax
import numpy as np
from numpyro.infer import NUTS, DiscreteHMCGibbs, init_to_median, log_likelihood

import ibpzoo as ibp
from ibpzoo.analysis.exporting import arviz
from ibpzoo.inference.general.sweep import CHUNK
from ibpzoo.inference.numerics.randomness import chain_seeds
from ibpzoo.models.zoo.linear import observe_linear_gaussian
from ibpzoo.programs.call import Call
from ibpzoo.programs.chains import Chains, effort_for, swept
from ibpzoo.programs.program import Program
from ibpzoo.programs.search import Search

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


def by_hand(X):
    observe_linear_gaussian(ibp.buffet("Z", len(X)), X.reshape(len(X), -1))


def general(planted, seed):
    program = Program(Call.of(by_hand, planted.X, None))
    words = chain_seeds(seed, 1)[0]
    first = Search(program, words, 0)
    list(first.run())
    chains = Chains(seed, 0, jax.tree.map(lambda array: np.array([array]), first.chain()), True)
    next(swept(program, chains, 1))
    yield None  # all of this was compiling

    def look(z, values, fits=()):
        features = values["features"].reshape(-1, *planted.X.shape[1:])
        return lambda: Look(features[z.any(1)], z.mean(1)[z.any(1)], fits)

    search = Search(program, words, effort_for(program).warmup)
    for _ in itertools.chain(search.run(), search.again()):
        yield look(search.best.guess.z, search.best.guess.means)
    start = Chains(seed, 160, jax.tree.map(lambda array: np.array([array]), search.chain()), True)
    for chains in swept(program, start, 10**4):
        state = jax.tree.map(lambda array: array[0], chains.states)
        fits = chains.kept.stats["log_likelihood"][0, -CHUNK:] if chains.made else ()
        yield look(state.z, state.values, fits)


def numpyro_by_hand(planted, seed):
    return numpyro(planted, seed, by_hand)


def numpyro(planted, seed, model=None):
    X = planted.X
    model = model or dataclasses.replace(
        model_for(planted).resolved(X, X.shape[1:]), max_features=16
    )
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
        features = features.reshape(-1, *X.shape[1:])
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
    parser.add_argument(
        "--by-hand", action="store_true", help="the general engine and NumPyro on a program"
    )
    options = parser.parse_args()
    print(f"ibpzoo {ibp.__version__}, JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    print("task, sampler, reached, mean s, median s, mean/ours, sweep ms, ESS/s, compile s")
    for task in options.tasks:
        data = [TASKS[task](np.random.default_rng(seed)) for seed in range(options.repeats)]
        samplers = {"ibpzoo": ours, "Numba": papers, "NumPyro": numpyro}
        if options.by_hand:
            samplers = {"ibpzoo": ours, "general": general, "NumPyro": numpyro_by_hand}
        if data[0].X.size > 10**5:  # one of its sweeps would evaluate the model 160,000 times
            del samplers["NumPyro"]
        for name, sampler in samplers.items():
            sets = data[: options.numpyro_repeats] if name == "NumPyro" else data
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
