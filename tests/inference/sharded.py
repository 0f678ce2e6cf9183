"""Fits on several devices, which only a new process can have: ``python -m`` this, with a job."""

import sys
from pathlib import Path

import numpy as np

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo import checkpoints, sampling
from ibpzoo.inference import rows
from tests import tiny

REAL = np.array([[1.9, -0.8, 0.1], [0.4, 2.1, -1.2], [1.6, -0.3, 0.5]])
TINY = {
    "gaussian": (ibp.IBP(tiny.GAUSSIAN, alpha=1.3, max_features=3), REAL),
    "posed": tiny.CASES["rotated noisy-or"][:2],
}


def blocks():
    return planted.blocks(np.random.default_rng(3), 203)


def shapes():
    return planted.sprites(np.random.default_rng(3), n=101, k=2, size=10)


def main(job, folder, *place):
    """With a ``place``, it is one of two processes, and the first has two thirds of the rows."""
    shard, me = ((place[0], 2, int(place[1])), place[1]) if place else (True, "")

    def fit(model, X, **settings):
        own = np.split(X, [2 * len(X) // 3])[int(me)] if place else X
        result = ibp.fit(model, own, shard=shard, **settings)
        if job == "blocks" and not place:
            result = result.sample_more(2)  # on one device, which pads the rows differently
        result.save(Path(folder, f"{job}{me}.nc"))

    if job in TINY:
        rows.TILE_CELLS = rows.LEAST_ROWS = 1
        fit(*TINY[job], warmup=0, draws=1100, chains=64, seed=0)
    elif job == "shapes":
        fit(ibp.TransformedIBP(feature_shape=(5, 5)), shapes().X, draws=40, chains=2, seed=0)
    else:
        checkpoints.MOST_SECONDS = checkpoints.WORK_PER_SAVE = sampling.CHUNK_SECONDS = 0
        path = Path(folder, "checkpoint.nc") if job == "kept" else None
        model = ibp.IBP(max_features=None if place else 4)  # with none spare, births find no column
        fit(model, blocks().X, draws=60, warmup=160, chains=2, seed=0, checkpoint=path)


if __name__ == "__main__":
    main(*sys.argv[1:])
