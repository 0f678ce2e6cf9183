"""Fits on several devices, which only a new process can have: ``python -m`` this, with a job."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ibpzoo as ibp
from benchmarks import planted, sprites, tables
from ibpzoo.engines import binary
from ibpzoo.inference.data import rows
from ibpzoo.io import schedule
from ibpzoo.sampler import draws, sampling
from ibpzoo.sampler.sharding import mesh_for

if __name__ == "__main__" and len(sys.argv) > 3:  # join first, as making the cases starts JAX
    if hasattr(os, "sched_setaffinity"):  # on their worker's one core, each would spin in turn
        os.sched_setaffinity(0, range(os.cpu_count()))
    mesh_for((sys.argv[3], 2, int(sys.argv[4])))

from tests import listed, occluded, prepared, program_cache, tiny
from tests.inference import test_supervised_enumeration as supervised

REAL = np.array([[1.9, -0.8, 0.1], [0.4, 2.1, -1.2], [1.6, -0.3, 0.5]])
BINARY, GAP = np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 1]]), np.diag([0, np.nan, 0])
TINY = {
    "gaussian": (ibp.IBP(tiny.GAUSSIAN, alpha=1.3, max_features=3), REAL),
    "gaps": (ibp.IBP(tiny.GAUSSIAN, alpha=1.3, max_features=3), REAL + GAP),
    "known": (ibp.IBP(tiny.GAUSSIAN, alpha=1.3, max_features=3), REAL + GAP),
    "covers": (ibp.IBP(ibp.NoisyOr(0.85, 0.1, 0.4), alpha=1.3, max_features=3), BINARY + GAP),
    "ones": (ibp.IBP(ibp.NoisyOr(0.85, 0.1, 0.4), alpha=1.3, max_features=3), BINARY + GAP),
    "repeats": listed.CASES["two rows"][:2],
    "anchored": tiny.ANCHORED["anchored rotations"][:2],
}
GAUSSIAN_HASH = ibp.SupervisedGaussianIBP(
    ibp.LinearGaussian(0.8, 1.2, False), alpha=1.3, **supervised.COMMON
)


def blocks():
    return planted.blocks(np.random.default_rng(3), 203)


def shapes():
    return planted.sprites(np.random.default_rng(3), n=101, k=2, size=10)


def film():
    return sprites.planted(np.random.default_rng(2), 121, 22, 7)


def mixed():
    """Only the last rows have one of the levels."""
    table, features = tables.planted_table(np.random.default_rng(3), n=501, k=2, each=2)
    table.loc[495:, "category1"] = "d"
    return tables.hide(table, 0)[0], features


def covariates():
    """For the rows of ``mixed``. Only the last have one of the levels."""
    age = np.random.default_rng(4).normal(50, 10, 501)
    return pd.DataFrame({"age": age, "wave": ["first"] * 400 + ["second"] * 101})


def main(job, folder, *place):
    """With a ``place``, it is one of two processes, and the first has two thirds of the rows."""
    shard, me = ((place[0], 2, int(place[1])), place[1]) if place else (True, "")

    draws.SAVED_BYTES = draws.BUDGET  # the tests read every draw from the file

    def own_rows(X):
        return (X[: 2 * len(X) // 3], X[2 * len(X) // 3 :])[int(me)] if place else X

    def fit(model, X, **settings):
        result = ibp.fit(model, own_rows(X), shard=shard, **settings)
        if job == "blocks" and not place:
            result = result.sample_more(2)  # on one device, which pads the rows differently
        result.save(Path(folder, f"{job}{me}.nc"))

    if job in TINY:
        rows.TILE_CELLS = rows.ACCELERATOR_TILE_CELLS = rows.LEAST_ROWS = 1
        binary.FEW_CELLS, binary.FEW_ONES, binary.FEW_KNOWN = 0, job == "ones", job == "known"
        fit(*TINY[job], warmup=0, draws=350, chains=256, seed=0)
    elif job in ("probit", "supervised"):
        own = supervised.probit_model(True) if job == "probit" else GAUSSIAN_HASH
        given = {"base_codes": supervised.BASE} if job == "probit" else {}
        settings = {"warmup": 0, "draws": 850, "chains": 256, "seed": 0}
        fit(own, supervised.X, triplets=supervised.TRIPLETS, **given, **settings)
    elif job == "mixed":
        model = ibp.IBP(ibp.Mixed(heavy_tails=True), amplitudes="signed", max_features=8)
        known = own_rows(covariates())
        fit(model, mixed()[0], covariates=known, draws=20, warmup=80, chains=2, seed=0)
    elif job == "covariates":
        X, known, _ = prepared.adjusted()
        fit(ibp.IBP(max_features=8), X, covariates=known, draws=40, warmup=80, chains=2, seed=0)
    elif job == "counts":
        model = ibp.IBP(ibp.Counts(known=prepared.catalogue()), max_features=8)
        fit(model, prepared.signatures()[1], draws=20, warmup=80, chains=2, seed=0)
    elif job == "recordings":
        model = ibp.TransformedIBP(None, listed.CLIP, 24, repeats=True, amplitudes="positive")
        fit(model, prepared.recording().X.reshape(5, -1), draws=10, chains=1, seed=0)
    elif job == "opaque":
        fit(*occluded.CASES["repeats"][:2], warmup=0, draws=850, chains=128, seed=0)
    elif job == "sprites":
        model = ibp.TransformedIBP(ibp.Opaque(), listed.CLIP, (10, 10))
        fit(model, film().X, draws=10, chains=1, seed=0)
    elif job == "shapes":
        fit(ibp.TransformedIBP(feature_shape=(5, 5)), shapes().X, draws=40, chains=2, seed=0)
    else:
        schedule.MOST_SECONDS = schedule.WORK_PER_SAVE = sampling.CHUNK_SECONDS = 0
        path = Path(folder, "checkpoint.nc") if job == "kept" else None
        model = ibp.IBP(max_features=None if place else 4)  # with none spare, births find no column
        fit(model, blocks().X, draws=20, warmup=80, chains=2, seed=0, checkpoint=path)


if __name__ == "__main__":
    program_cache.install()
    # Vectorized chains share each exchange among the devices, which is most of a tiny sweep.
    is_tiny = sys.argv[1] in {*TINY, "opaque"}
    # The other jobs are short, so they take longer to compile than to run.
    is_short = sys.argv[1] in ("mixed", "kept", "blocks", "covariates", "shapes")
    with (
        program_cache.as_on_a_gpu() if is_tiny else contextlib.nullcontext(),
        program_cache.unoptimised() if is_short else contextlib.nullcontext(),
    ):
        main(*sys.argv[1:])
