"""Exact sweeps, a compiled chunk at a time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ibpzoo.inference.core.align import RunningMeans, empty_means
from ibpzoo.inference.core.sweep import Record, in_turn, run_sweeps
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import arrays_of
from ibpzoo.inference.numerics.chains import is_many
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.sampler.draws import Draws
from ibpzoo.sampler.run import Sampled, Sweeping, with_more_pixels
from ibpzoo.system import memory

CHUNK_BYTES = 2**24
"""About how much a chunk's records may take on the device."""

CHUNK_SECONDS = 0.5
"""About how long a chunk should run, for the progress bar's sake and for Ctrl-C's."""


_OFF_SCALE = (
    "Check that fixed hyperparameters and priors are on the scale of the data, or leave them as "
    "None, and that any likelihood of your own is finite for every sum of features."
)
"""The usual remedy for a NaN or an infinity in a chain."""


def check_finite(values: dict[str, Any], step: str, first: int, remedy: str = _OFF_SCALE) -> None:
    """Raise a ``FloatingPointError`` at the earliest NaN or infinity in some named arrays.

    Args:
        values: arrays over (chain, step, ...).
        step: the word for a step, such as "sweep".
        first: the number of the first step.
        remedy: what the user can do about it.
    """
    faults = {
        name: ~np.isfinite(array).reshape(*array.shape[:2], -1).all(-1)
        for name, array in values.items()
        if array is not None and not np.isfinite(array).all()
    }
    if faults:
        number, chain = np.argwhere(np.any(list(faults.values()), 0).T)[0]
        names = ", ".join(name for name, bad in faults.items() if bad[chain, number])
        raise FloatingPointError(
            f"Sampling stopped: in chain {chain}, at {step} {first + number}, there is NaN or "
            f"infinity in {names}. {remedy}"
        )


def sweeps(run: Sweeping, problem: Problem, most: int) -> tuple[Sweeping, Record]:
    """Make one compiled chunk of up to ``most`` exact sweeps in every chain.

    Returns:
        The run after those sweeps, and their records over (chain, draw), with no padding.
    """
    keep, draw_bytes = run.engine.recording(problem, run.states, run.rows)
    room = min(max(CHUNK_BYTES // draw_bytes, 1), 512)
    count = min(most, room)
    sweep = run.engine.sweep(problem)
    states, running_means, records = run_sweeps.tuned(threads=in_turn(sweep, problem))(
        sweep, room, keep, problem, run.seeds, run.states, _roomy(run, count), run.sweeps, count
    )
    if is_many(problem.data.padded):
        memory.release()

    records = jax.tree.map(lambda array: np.asarray(array)[:, :count], records)
    shared = with_more_pixels(records.draw.shared, -run.spare)
    draw = records.draw._replace(shared=shared).of_rows(run.axes.shape[0])
    records = records._replace(draw=draw)
    numbers = {**shared.params, **arrays_of(shared), "log_joint": records.log_joint}
    check_finite(numbers, "sweep", run.sweeps)
    return run.replace(
        states=states, running_means=running_means, sweeps=run.sweeps + count
    ), records


def _roomy(run: Sweeping, count: int) -> RunningMeans:
    """The run's running means, in a dtype that can count ``count`` more draws without overflow."""
    codes = run.running_means.codes
    most = int(np.asarray(run.running_means.draws).max()) + count
    if codes.dtype.kind == "f" or most <= np.iinfo(codes.dtype).max:
        return run.running_means
    return run.running_means._replace(codes=codes.astype(np.uint16 if most < 2**16 else np.float32))


def sample(run: Sweeping, problem: Problem, draws: int) -> Iterator[Sampled]:
    """Add ``draws`` draws to each chain of a warmed-up run, and yield the run after each chunk."""
    goal = run.sweeps + draws
    pace = 2
    share = run.engine.draw_share
    moves = [move.name for move in run.engine.sweep(problem).moves]
    if not isinstance(run, Sampled):  # the burn-in has no part in the means
        run = run.replace(running_means=empty_means(problem, run.states))
    while run.sweeps < goal:
        began = time.perf_counter()
        before = run.sweeps
        run, records = sweeps(run, problem, min(pace, goal - run.sweeps))
        seconds = (time.perf_counter() - began) / (run.sweeps - before)
        pace = max(1, int(CHUNK_SECONDS / gathered(problem.data.mesh, seconds).max()))
        new = Draws.of(run.site_map, records, moves)
        check_finite(new.kept(), "sweep", before, "Divide the data by a power of ten.")
        kept = run.draws.then(new, share) if isinstance(run, Sampled) else new.within_budget(share)
        yield (run := run.with_draws(kept))
