"""Exact sweeps, a compiled chunk at a time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from . import memory
from .draws import SUPERVISED_SHARE, Draws, keeps_rows
from .inference import sweep
from .inference.align import Tally
from .inference.devices import gathered
from .inference.rows import is_many
from .inference.state import Problem
from .run import Run, with_more_pixels

CHUNK_BYTES = 2**24
"""About how much a chunk's records may take on the device."""

CHUNK_SECONDS = 0.5
"""About how long a chunk should run, for the progress bar's sake and for Ctrl-C's."""


_CHECKED = "features", "offset", "alpha", "log_sticks", "weights", "log_joint"
_OFF_SCALE = (
    "Check that fixed hyperparameters and priors are on the scale of the data, or leave them as "
    "None, and that any likelihood of your own is finite for every sum of features."
)


def check_finite(values: dict[str, Any], step: str, first: int, remedy: str = _OFF_SCALE) -> None:
    """Stop at the earliest NaN or infinity in arrays over (chain, step, ...), and say where."""
    faults = {
        name: ~np.isfinite(a).reshape(*a.shape[:2], -1).all(-1)
        for name, a in values.items()
        if a is not None and not np.isfinite(a).all()
    }
    if faults:
        number, chain = np.argwhere(np.any(list(faults.values()), 0).T)[0]
        names = ", ".join(name for name, bad in faults.items() if bad[chain, number])
        raise FloatingPointError(
            f"Sampling stopped: in chain {chain}, at {step} {first + number}, there is NaN or "
            f"infinity in {names}. {remedy}"
        )


def sweeps(run: Run, problem: Problem, most: int) -> tuple[Run, sweep.Record]:
    """Make one chunk of up to ``most`` sweeps. The records are over (chain, draw)."""
    states, rows = run.states, keeps_rows(run.rows, run.states.size)
    draw_bytes = states.features.nbytes + rows * (states.z.nbytes + states.r.nbytes)
    room = min(max(CHUNK_BYTES // draw_bytes, 1), 512)
    count, kernels = min(most, room), run.model.kernels(problem)
    states, tallies, records = sweep.run(
        kernels, room, rows, problem, run.seeds, states, _roomy(run, count), run.sweeps, count
    )
    if is_many(problem.data.padded):
        memory.release()
    records = jax.tree.map(lambda a: np.asarray(a)[:, :count], records)
    records = with_more_pixels(records, -run.spare)
    if rows:
        own = run.axes.shape[0]
        records = records._replace(z=records.z[..., :own], r=records.r[..., :own])
    numbers = {name: getattr(records, name) for name in _CHECKED}
    check_finite({**records.params, **numbers}, "sweep", run.sweeps)
    return run.but(states=states, tallies=tallies, sweeps=run.sweeps + count), records


def _roomy(run: Run, count: int) -> Tally:
    """The tallies, in a type that can count this many more draws."""
    assert run.tallies is not None
    codes, most = run.tallies.codes, int(np.asarray(run.tallies.draws).max()) + count
    if codes.dtype.kind == "f" or most <= np.iinfo(codes.dtype).max:
        return run.tallies
    return run.tallies._replace(codes=codes.astype(np.uint16 if most < 2**16 else np.float32))


def sample(run: Run, problem: Problem, draws: int) -> Iterator[Run]:
    """Add draws to a run that is warmed up, and yield it after each chunk."""
    goal, pace = run.sweeps + draws, 2
    share = 1 if run.supervision is None else SUPERVISED_SHARE
    while run.sweeps < goal:
        began, before = time.perf_counter(), run.sweeps
        run, records = sweeps(run, problem, min(pace, goal - run.sweeps))
        each = (time.perf_counter() - began) / (run.sweeps - before)
        pace = max(1, int(CHUNK_SECONDS / gathered(problem.data.mesh, each).max()))
        new = Draws.of(run.model, run.axes.shape[1:], run.units, records)
        check_finite(new.kept(), "sweep", before, "Divide the data by a power of ten.")
        kept = new.within_budget(share) if run.draws is None else run.draws.then(new, share)
        run = run.but(draws=kept)
        yield run
