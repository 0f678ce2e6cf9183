"""How close ibpzoo comes to this machine's limit, on a CPU or a GPU. It does not need ArviZ.

python -m benchmarks.machine [floors] [truth] [growth] [profile] [wide] [million] [memory] [demo]
                             [gaps] [sparse]

With no part named, it runs the first three. Only ``demo`` prints a verdict, and so needs ArviZ.
"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

import jax
from matplotlib.figure import Figure

import ibpzoo as ibp
from ibpzoo.engines import binary

from . import floors, whole_fits
from .measuring import apart


def beside_floors(options):
    print("case, sweep ms, floor ms, ratio")
    for name in options.only or floors.CASES:
        sweep, floor = floors.timed(floors.CASES[name]())
        print(f"{name}, {1000 * sweep:.1f}, {1000 * floor:.1f}, {sweep / floor:.2f}", flush=True)


def truth(options):
    print("task, reached, s to the truth, ESS/s, compile s, peak GB")
    for task in options.only or ("gaussian", "binary", "scenes"):
        (reached, seconds, rate, _), compiling, peak = apart(whole_fits.to_the_truth, task)
        print(f"{task}, {reached}, {seconds:.2f}, {rate:.0f}, {compiling:.0f}, {peak / 1e9:.2f}")


def growth(options):
    figure = Figure((11, 3), layout="constrained")
    for axis, (name, cases) in zip(figure.subplots(1, 4), floors.GROWTH.items(), strict=True):
        times = [1000 * floors.timed(make(), 3) for make in cases.values()]
        axis.loglog(list(cases), times, "o-", label=["sweep", "floor"])
        axis.set_xticks(list(cases), [f"{size:,}" for size in cases])
        axis.set_xticks([], minor=True)
        axis.set(xlabel=name, ylabel="ms")
        print(name, {size: pair.round(1).tolist() for size, pair in zip(cases, times, strict=True)})
    axis.legend()
    figure.savefig(options.plot, dpi=90)
    print(f"The plot is {options.plot}.")


def profile(options):
    for name in options.only or ("gaussian", "gaussian-gaps", "noisy-or"):
        for operation, ms, calls in floors.profile(floors.CASES[name]()):
            print(f"{name}, {operation}, {ms:.1f} ms, {calls} calls")


def gaps(options):
    for name, few in ("speculative", binary.FEW_CELLS), ("plain", float("inf")):
        with mock.patch.object(binary, "FEW_CELLS", few):
            rate = floors.effective_rate(floors.CASES["gaussian-gaps"]())
        print(f"The {name} scan gives {rate:.2f} effective draws a second.", flush=True)


def sparse(options):
    right, count, seconds, peak = apart(whole_fits.sparse, {"chains": 1, "warmup": 24, "draws": 10})
    print(f"{count} of 30 reported, all right: {right}; {seconds:.0f} s; peak {peak / 1e9:.2f} GB")


def wide(options):
    _large(100_000, 1000, 50, warmup=100, draws=100, chains=1)


def million(options):
    steps = {"warmup": 24, "draws": 12}
    small, large = (_large(n, 100, options.features, **steps) for n in (100_000, 1_000_000))
    print(f"Ten times the rows took {large / small:.1f} times as long, compiling apart.")


def memory(options):
    for task in options.only or ("gaussian", "binary-gaps", "frames", "posed"):
        peak, estimate = apart(whole_fits.estimated, task)
        print(f"{task}: took {peak / 1e9:.2f} GB, estimated {estimate / 1e9:.2f} GB", flush=True)


def demo(options):
    with tempfile.TemporaryDirectory() as folder:
        for cache in "cold", "warm":
            seconds, stages = apart(whole_fits.demo, folder)
            shares = ", ".join(f"{stage} {own / seconds:.0%}" for stage, own in stages.items())
            print(f"{cache} cache: {seconds:.1f} s, of which {shares}", flush=True)


def _large(n, d, k, **settings):
    right, count, seconds, compiling, *sizes = apart(whole_fits.large, n, d, k, settings)
    print(
        f"{n:,} x {d:,} with {k} planted: {count} reported, all right: {right}; {seconds:.0f} s, "
        f"{compiling:.0f} of them compiling; peak {sizes[0] / 1e9:.2f} GB (estimated, beyond the "
        f"data and the imports: {sizes[1] / 1e9:.2f})",
        flush=True,
    )
    return seconds - compiling


PARTS = {"floors": beside_floors} | {
    part.__name__: part
    for part in (truth, growth, profile, wide, million, memory, demo, gaps, sparse)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS)[:3], help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", help="these cases or tasks of one part")
    parser.add_argument("--features", type=int, default=32, help="planted, for million")
    parser.add_argument("--plot", type=Path, default=Path("growth.png"), help="for growth")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)}. Choose from {', '.join(PARTS)}.")
    cases = set(options.only or ()) if {"floors", "profile"} & set(options.parts) else set()
    if unknown := cases - set(floors.CASES):
        parser.error(f"There is no case {min(unknown)}. Choose from {', '.join(floors.CASES)}.")
    # JAX would take most of a GPU's memory, and the parts' own processes need some.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(f"ibpzoo {ibp.__version__}, JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
