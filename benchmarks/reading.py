"""The time and memory that reading takes, at one size and at ten times the rows."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ibpzoo as ibp

from .measuring import apart, peak

_WRITERS = {".csv": "to_csv", ".csv.gz": "to_csv", ".parquet": "to_parquet", ".xlsx": "to_excel"}


def cost(path: Path, small: Path) -> tuple[float, float]:
    ibp.read(small)  # for the imports
    before, began = peak(), time.perf_counter()
    ibp.read(path)
    return time.perf_counter() - began, peak() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000, help="a workbook gets a 25th as many")
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for suffix, writer in _WRITERS.items():
            least = rows // 25 if suffix == ".xlsx" else rows
            paths = {n: Path(folder, f"{n}{suffix}") for n in (10, least, 10 * least)}
            for n, path in paths.items():
                table = pd.DataFrame(rng.normal(size=(n, 20)).round(4)).add_prefix("x")
                getattr(table, writer)(path, index=False)
            (t, m), (T, M) = (apart(cost, paths[n], paths[10]) for n in (least, 10 * least))
            print(
                f"{suffix:9}{10 * least:>8,} x 20 in {T:.1f} s and {M / 1e6:.0f} MB: "
                f"{T / t:.1f} times the time and {M / m:.1f} times the memory of {least:,} rows"
            )


if __name__ == "__main__":
    main()
