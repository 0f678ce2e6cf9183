"""``fit``: the one call."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Iterator
from typing import Any

import scipy.sparse
from jax.sharding import Mesh

from .checkpoints import Checkpoint, as_asked
from .consensus import pooled
from .diagnostics import truncation_note, wants_more_draws
from .files import PathLike
from .first_code import start_supervised
from .footprint import affordable, check_sparse
from .inference.devices import gathered
from .inference.search.edit import Directions
from .inference.state import Problem
from .inference.tiling import has_gaps
from .meter import Meter, meter_for
from .models.model import Model, whole_number
from .models.moments import Moments
from .models.supervised import Supervised
from .models.supervision import supervision_of
from .new_data import check_order
from .observations import Axes, fingerprint, observe
from .posterior import own_names
from .progress import follow
from .result import Fit, concluded
from .run import Run, Share, default_effort
from .sampling import sample
from .sharding import Shard, agree, mesh_for, part_of, pooled_moments
from .spec import to_spec
from .warmup import directions_for, start, warm_up

MOST_EXTENSIONS = 7
"""How many more batches of draws a default fit may take while its chains are slow to mix."""


def fit(
    model: Model,
    X: Any,
    *,
    labels: Any = None,
    triplets: Any = None,
    base_codes: Any = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    shard: Shard = False,
) -> Fit:
    """Find the features in X.

    Args:
        model: an ``IBP``, a transformed model or a supervised one.
        X: an array, DataFrame, DataArray or SciPy sparse matrix, with rows on axis 0 and NaN
            for what is missing. Two axes are a table or signals, three are images, and four
            are colour images.
        labels: for a supervised model, each row's class, or None or NaN if that is unknown.
        triplets: in place of labels, lines of three positions: a row, its neighbour, and a row
            that is not its neighbour.
        base_codes: for a supervised model, (rows, bits) of 0/1 or ±1: a code to extend.
        draws: exact sweeps kept from each chain. By default 2,000 to 100, by the data's size,
            and more if the chains agree but mix slowly.
        warmup: the most steps before them. Seven eighths may go to the search, which stops
            when it finds nothing more. By default 800, or fewer for large data.
        chains: how many search and sample independently. The verdict needs two or more.
        seed: on one machine's CPU, the same seed gives the same draws.
        progress: whether to show the phase and the time left. By default, a bar on a terminal or
            in a notebook. Elsewhere, True writes occasional lines.
        checkpoint: a file to save to as the run goes. If it is there already, the same call
            carries on from it, and ends with the draws of an unbroken run.
        shard: True spreads the rows over all of JAX's devices. ``(address, count, id)`` first
            joins that many processes, which each make this call with their own rows as X.

    Ctrl-C during sampling returns the draws so far, with a warning.
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"fit takes a model first, as in fit(IBP(), X), but it got {type(model).__name__}."
        )
    chains = whole_number("chains", chains, 1)
    draws = draws if draws is None else whole_number("draws", draws, 1)
    warmup = warmup if warmup is None else whole_number("warmup", warmup, 0)
    seed = seed if seed is None else whole_number("seed", seed, 0)
    supervised = isinstance(model, Supervised)
    if supervised and shard:
        raise ValueError("Triplets tie rows together, so they cannot be sharded. Leave out shard.")
    mesh = mesh_for(shard)
    check_sparse(model, X, chains, mesh)
    values, axes = observe(X, model.likelihood, own_names(model), borrow=not supervised)
    agree(mesh, model, axes, chains, draws, warmup, seed, checkpoint is None)
    digest = fingerprint(values)
    keeper = None if checkpoint is None else Checkpoint(checkpoint, values, digest, mesh)
    if seed is None:
        fresh = int(gathered(mesh, secrets.randbits(32))[0])
        seed = keeper.seed if keeper and keeper.seed is not None else fresh
    asked, supervision, gaps, known = model, None, has_gaps(values), values
    if isinstance(model, Supervised):
        check_order(X, labels=labels, base_codes=base_codes)
        count = len(values) * model.triplets_per_row if triplets is None else 0
        affordable(model, axes.shape, gaps, chains, draws or 100, count)
        supervision = supervision_of(
            len(values), labels, triplets, base_codes, model.triplets_per_row, seed
        )
        model = model.prepared(values, supervision)
    elif any(given is not None for given in (labels, triplets, base_codes)):
        raise ValueError(
            f"{type(model).__name__} takes no labels, triplets or base_codes. Use "
            "SupervisedProbitIBP or SupervisedGaussianIBP, or leave them out."
        )
    else:
        known = _moments(mesh, values, axes)
        stored = values.nnz if scipy.sparse.issparse(values) else None
        model = model.resolved(known, axes.shape[1:])
        largest = affordable(model, axes.shape, gaps, chains, draws or 100, 0, stored, mesh)
        largest = int(gathered(mesh, largest).min())
    settings: Any = {"seed": seed, "chains": chains, "warmup": warmup}
    run = keeper.resume(as_asked(asked, model), supervision, draws, **settings) if keeper else None
    try:
        to_spec(model)
    except ValueError as error:
        warnings.warn(f"This fit will run, but it cannot be saved. {error}", stacklevel=2)

    units = model.units(known) if run is None else run.units
    problem = run.problem(values, mesh) if run else model.problem(values, units, mesh, pad=True)
    effort = default_effort(model, axes.shape[1:], problem)
    warmup = effort.warmup if warmup is None else warmup
    settings |= {"axes": axes, "units": units, "warmup": warmup}
    batch, batches = (draws, 1) if draws else (effort.draws, 1 + MOST_EXTENSIONS)
    with meter_for(0, warmup + batch, progress) as meter:
        searching = supervision is None and (run is None or run.search is not None)
        directions = directions_for(model, problem) if searching else None
        if run is not None:
            run = run.but(axes=axes, supervision=supervision).padded(problem)
        elif isinstance(model, Supervised) and supervision is not None:
            run = start_supervised(model, problem, supervision, **settings)
            problem = run.supervised(problem)
        else:
            run = start(
                model, problem, directions, ceiling=min(effort.ceiling, largest), **settings
            )
            run = run.but(share=(part := part_of(mesh)) and Share(*part, problem.data.n))
        course = _course(run, problem, directions, batch, batches, meter)
        del run  # or its first state would stay in memory to the end
        run, interrupted = follow(meter, course, keeper)
    if note := truncation_note(run):
        warnings.warn(note, stacklevel=2)
    return concluded(run, values, digest, interrupted)


def _moments(mesh: Mesh | None, values: Any, axes: Axes) -> Moments:
    moments = pooled_moments(mesh, Moments.of(values))
    if gathered(mesh, axes.one).max() > 1 and not moments.binary:
        raise ValueError(
            "One process's rows hold only 0 and 255, and another's hold more. Give the model a "
            "likelihood."
        )
    return moments


def _course(
    run: Run,
    problem: Problem,
    directions: Directions | None,
    batch: int,
    batches: int,
    meter: Meter,
) -> Iterator[Run]:
    """The rest of a run, from wherever it stands. What comes next depends on the run alone."""
    yield run
    for run in warm_up(run, problem, directions):  # noqa: B020
        yield run
    while run.made < batch * batches and (
        run.made % batch or not run.made or wants_more_draws(run)
    ):
        goal = (run.made // batch + 1) * batch
        meter.last = run.warmup + goal
        for run in sample(run, problem, goal - run.made):  # noqa: B020
            run = pooled(run, problem.data.mesh) if run.made == goal else run
            yield run
