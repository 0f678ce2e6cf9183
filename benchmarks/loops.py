"""The loops in each engine's sweep, traced with a GPU's branches. It needs no GPU.

    python -m benchmarks.loops [CASE ...] [--where]

A GPU returns to the host for the condition of each step of a loop whose length is not static. If
that length also differs by chain, each step selects over all that the loop carries.
"""

import argparse
import warnings

from tests import gpu_programs, program_cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*gpu_programs.CASES])
    parser.add_argument("--where", action="store_true", help="list those that differ by chain")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("case, loops that need the host, of those that differ by chain")
    with program_cache.as_on_a_gpu():
        for name in options.cases:
            loops = gpu_programs.open_loops(gpu_programs.one_sweep(name))
            uneven = [loop.place for loop in loops if loop.differs_by_chain]
            print(f"{name}: {len(loops)}, {len(uneven)}", flush=True)
            if options.where:
                print("".join(f"    {place}\n" for place in sorted({*uneven})), end="")


if __name__ == "__main__":
    main()
