"""The exactness tests and the benchmarks on this machine's GPU, as one table.

python -m benchmarks.gpu [STEP ...] [--out gpu.md] [--minutes 15]

It needs no network and no ArviZ. Each result is written as it comes. A step that fails or runs out
of time is listed as such, and the others go on.
"""

import argparse
import collections
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]

KERNELS = (
    *("enumeration", "posed_enumeration", "supervised_enumeration", "joint_distribution"),
    *("latent", "occurrences", "occlusion", "slopes", "fast_scans", "shifts", "triangular"),
    *("recordings", "counts_invariance", "counts_rows"),
    *("padding", "elliptical", "randomness"),
)
EXACTNESS_TESTS = [
    *(f"tests/inference/test_{name}.py" for name in KERNELS),
    "tests/analysis/test_prediction.py",
]

BENCHMARKS = {
    "sweeps": "machine floors --only gaussian gaussian-gaps noisy-or",
    "fits": "devices --warmup 100 --draws 100",
}
"""Each prints a line of headings, and then a line for each result."""

STEPS = ["exactness", *BENCHMARKS]

NAME_THE_DEVICE = """
import jax, numpyro
device = jax.devices()[0]
print(device.platform, device.device_kind, "JAX", jax.__version__, "NumPyro", numpyro.__version__)
"""


def lines_printed(arguments, seconds, cache):
    """Yield each line that Python prints with these arguments, and then any "FAULT"."""
    settings = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or the first process takes most of the memory
        "JAX_COMPILATION_CACHE_DIR": cache,
        "IBPZOO_CACHE_DIR": cache,  # or the user's own would overrule it
        "PYTHONUNBUFFERED": "1",
    }
    process = psutil.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
    )
    ran_out = threading.Event()

    def stop():
        ran_out.set()
        for member in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()

    timer = threading.Timer(max(seconds, 0), stop)
    timer.start()
    yield from (line.rstrip() for line in process.stdout)
    timer.cancel()
    if process.wait():
        yield "FAULT: ran out of time" if ran_out.is_set() else f"FAULT: status {process.wait()}"


def exactness(seconds, cache):
    """Yield each test file's name and its tally so far, as each of its tests ends."""
    workers = str(min(os.cpu_count(), 14))
    arguments = ["-m", "pytest", "-v", "--tb=short", "-m", "not slow", "-n", workers]
    passes, failures = collections.Counter(), collections.defaultdict(list)
    for line in lines_printed([*arguments, *EXACTNESS_TESTS], seconds, cache):
        print(line, file=sys.stderr)
        if ended := re.search(r"\] (PASSED|FAILED|ERROR) \S*/(\w+)\.py::(.*)", line):
            outcome, file, test = ended.groups()
            if outcome == "PASSED":
                passes[file] += 1
            else:
                failures[file].append(f"; FAULT: {test}")
            yield file, f"{passes[file]} passed" + "".join(failures[file])
        elif line.startswith("FAULT"):
            yield "", line


def benchmark(command, seconds, cache):
    """Yield the name of each of a benchmark's cases, and its figures under their headings."""
    headings = None
    for line in lines_printed(["-m", *f"benchmarks.{command}".split()], seconds, cache):
        name, *values = line.split(", ")
        if line.startswith("FAULT"):
            yield "", line
        elif len(values) > 1 and headings is None:
            headings = values
        elif len(values) > 1:
            yield name, ", ".join(map(": ".join, zip(headings, values, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", default=STEPS, help=", ".join(STEPS))
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--minutes", type=float, default=15)
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"There is no step {min(unknown)}. Choose from {', '.join(STEPS)}.")
    end = time.monotonic() + 60 * options.minutes
    results = {}
    with tempfile.TemporaryDirectory() as cache:
        platform, device = [*lines_printed(["-c", NAME_THE_DEVICE], 60, cache)][-1].split(" ", 1)
        if platform.startswith("FAULT"):
            parser.error("JAX and NumPyro did not start. Install them, or name another PYTHON.")
        heading = f"# {device}\n\n"
        if platform != "gpu":
            heading += "JAX found no GPU, so none of these figures is a GPU's.\n\n"
        table = heading = heading + "| Step | Case | Result |\n|---|---|---|\n"
        for step in options.steps:
            left = end - time.monotonic()
            if step == "exactness":
                found = exactness(left if step == options.steps[-1] else left / 2, cache)
            else:
                found = benchmark(BENCHMARKS[step], left, cache)
            for case, result in found:
                results[step, case] = f"| {step} | {case} | {result} |\n"
                table = heading + "".join(results.values())
                options.out.write_text(table, encoding="utf-8")
    print(f"{table}\nThe table is in {options.out}.")
    return "FAULT" in table


if __name__ == "__main__":
    sys.exit(main())
