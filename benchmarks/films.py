"""Objects in the frames of real games: what the plainest call finds, and how long it takes.

    python -m benchmarks.films fit FILE.npz ... [--seeds 0 1 2] [--keep FOLDER]
    python -m benchmarks.films record GAME FILE.npz      300 whole frames; needs ale-py

The foreground is where a frame differs from the median of the frames. Times are as in
``benchmarks.events``.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import numpy as np

import ibpzoo as ibp
from benchmarks.events import baseline, timed
from benchmarks.measuring import peak

FRAMES, SKIPPED, HELD = 300, 60, 4
"""How many frames are kept, how many before those are not, and for how many an action is held."""


def record(options):
    from ale_py import ALEInterface, roms

    game, path = options.files
    console, rng, frames = ALEInterface(), np.random.default_rng(0), []
    console.setInt("random_seed", 0)
    console.loadROM(roms.get_rom_path(game))
    actions = console.getMinimalActionSet()
    for _ in range(SKIPPED + FRAMES):
        action = actions[rng.integers(len(actions))]
        for _ in range(HELD):
            console.act(action)
        if console.game_over():
            console.reset_game()
        frames.append(console.getScreenRGB())
    np.savez_compressed(path, X=np.array(frames[SKIPPED:]))


def fit(options):
    print(f"A baseline process takes {baseline():.1f} s.")
    for path in map(Path, options.files):
        X = np.load(path)["X"]
        for seed in options.seeds:
            fitted, table, words = timed(ibp.TransformedIBP(ibp.Opaque()), X, seed)
            judged = slice(None, None, -(-X.size // 2**22))
            found = fitted.segment(X[judged]).values > 0
            true = (X[judged] != np.median(X, 0)).any(-1)
            areas = (fitted.masks.values > 0.5).sum((1, 2))
            print(
                f"{path.stem}, {words}, {peak() / 1e9:.1f} GB, {len(table):,} lines, "
                f"IoU {(found & true).sum() / (found | true).sum():.3f}, pixels {areas.tolist()}",
                flush=True,
            )
            if options.keep:
                fitted.save(Path(options.keep) / f"{path.stem}.nc")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("fit", "record"))
    parser.add_argument("files", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", help="a folder to save the fits in")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    globals()[options.task](options)


if __name__ == "__main__":
    main()
