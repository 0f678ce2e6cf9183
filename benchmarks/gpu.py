"""The exactness checks and the benchmarks on this machine's GPU, as one table, in ten minutes.

python -m benchmarks.gpu [--out gpu.md] [--minutes 10]

It needs no network and no ArviZ. A step that fails or runs out of time is listed as such, and the
others go on.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil

ROOT = Path(__file__).parents[1]
CHECKS = [
    f"tests/inference/test_{name}.py"
    for name in (
        *("enumeration", "posed_enumeration", "supervised_enumeration", "joint_distribution"),
        *("padding", "elliptical", "randomness"),
    )
]
DEVICE = """
import jax, numpyro
device = jax.devices()[0]
print(device.platform, device.device_kind, "JAX", jax.__version__, "NumPyro", numpyro.__version__)
"""
# Each prints a line of headings, and then a line for each result.
BENCHMARKS = {
    "first answer": "starting table --rounds 1",
    "sweep": "machine floors --only gaussian gaussian-gaps noisy-or moving-noisy-or typed lgm lpm",
    "from no features": "machine truth",
}


def run(arguments, seconds, cache):
    """What Python prints with these arguments, and what went wrong, if anything did."""
    # JAX would take most of the GPU's memory for the first process.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_COMPILATION_CACHE_DIR": cache}
    process = psutil.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        printed = process.communicate(timeout=max(seconds, 0))[0]
        return printed, f"failed with status {process.returncode}" if process.returncode else ""
    except subprocess.TimeoutExpired:
        for own in (*process.children(recursive=True), process):
            own.kill()
        return process.communicate()[0], "ran out of time"


def exactness(seconds, cache):
    workers = ["-n", str(min(os.cpu_count(), 12))] if importlib.util.find_spec("xdist") else []
    report = Path(cache, "report.xml")
    arguments = ["-m", "pytest", "-q", "--tb=short", f"--junitxml={report}", *workers, *CHECKS]
    printed, fault = run(arguments, seconds, cache)
    print(printed, file=sys.stderr)
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    for name in dict.fromkeys(sorted(case.get("classname") for case in cases)):
        own = [case for case in cases if case.get("classname") == name]
        bad = [case.get("name") for case in own if len(case)]
        result = f"{len(own) - len(bad)} of {len(own)} passed" + "".join(f"; not {b}" for b in bad)
        yield name.rpartition(".")[2], result
    if fault:
        yield "", f"FAULT: {fault}"


def benchmark(command, seconds, cache):
    printed, fault = run(["-m", *f"benchmarks.{command}".split()], seconds, cache)
    lines = [line.split(", ") for line in printed.splitlines() if line.count(", ") > 1]
    for name, *values in lines[1:]:
        pairs = zip(lines[0][1:], values, strict=True)
        if name != "median":
            yield name, ", ".join(f"{heading}: {value}" for heading, value in pairs)
    if fault:
        yield "", f"FAULT: {fault}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    end = time.monotonic() + 60 * options.minutes - 15
    with tempfile.TemporaryDirectory() as cache:
        printed, fault = run(["-c", DEVICE], 60, cache)
        if fault:
            parser.error("JAX and NumPyro did not start. Install them, or name another PYTHON.")
        platform, device = printed.strip().split(" ", 1)
        lines = [f"# {device}", ""]
        if platform != "gpu":
            lines += ["JAX found no GPU, so none of these figures is a GPU's.", ""]
        lines += ["| Step | Case | Result |", "|---|---|---|"]
        print("\n".join(lines), flush=True)
        for step in "exactness", *BENCHMARKS:
            left = end - time.monotonic()
            if step == "exactness":
                results = exactness(0.6 * left, cache)
            else:
                results = benchmark(BENCHMARKS[step], left, cache)
            for case, result in results:
                lines.append(f"| {step} | {case} | {result} |")
                print(lines[-1], flush=True)
            options.out.write_text("\n".join([*lines, ""]), encoding="utf-8")
    print(f"The table is in {options.out}.")
    return any("FAULT" in line for line in lines)


if __name__ == "__main__":
    sys.exit(main())
