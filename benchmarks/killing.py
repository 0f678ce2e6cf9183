"""Kill `ibpzoo fit --checkpoint` at random moments, and compare its end with an unbroken run."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ibpzoo as ibp

from . import planted

_EAGER = """
import sys
from ibpzoo import cli
from ibpzoo.io import schedule
from ibpzoo.sampler import sampling
schedule.MOST_SECONDS = schedule.WORK_PER_SAVE = 0
sampling.CHUNK_SECONDS = 0.1
sys.exit(cli.main())
"""
"""The command, saving after every short chunk, so that many kills fall inside a save."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--draws", type=int, default=6000, help="enough to outlast the kills")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        data, whole, broken, checkpoint = (Path(folder, n) for n in ("X.npy", "a", "b", "c"))
        np.save(data, planted.blocks(rng, 1000).X)
        fit = ["fit", data, "--seed", str(options.seed), "--draws", str(options.draws), "--out"]
        usual = [sys.executable, "-m", "ibpzoo", *fit]
        subprocess.run([*usual, whole], check=True, capture_output=True)
        rest = [broken, "--checkpoint", checkpoint]
        command = [sys.executable, "-c", _EAGER, *fit, *rest]

        def stamp() -> int:
            return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

        for kill in range(options.kills):
            before = stamp()
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                # It compiles before its first save, and perhaps again soon after.
                for _ in range(1 + rng.integers(3)):
                    while process.poll() is None and stamp() == before:
                        time.sleep(0.02)
                    before = stamp()
                time.sleep(rng.uniform(0, 2))
                process.kill()
            if not process.returncode:
                sys.exit("The run ended before it was killed. Give more --draws.")
            try:
                place = f"draw {int(ibp.load(checkpoint).posterior['draw'][-1]) + 1}"
            except ValueError as error:
                if "warm-up" not in str(error):
                    raise
                place = "warm-up"
            print(f"kill {kill + 1}: the checkpoint is at {place}", flush=True)
        subprocess.run([*usual, *rest], check=True, capture_output=True)
        a, b = ibp.load(whole), ibp.load(broken)
    if not (a.posterior.identical(b.posterior) and a.codes.identical(b.codes)):
        sys.exit("The draws differ.")
    print(f"After {options.kills} kills, every draw is that of the unbroken run.")


if __name__ == "__main__":
    main()
