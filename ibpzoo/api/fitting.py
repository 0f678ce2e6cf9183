"""``fit``: the one call."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ibpzoo.analysis.relabelling import pooled
from ibpzoo.api.progress import follow
from ibpzoo.api.result import Fit, concluded, findings_of, warnings_of
from ibpzoo.data.new_data import check_order
from ibpzoo.data.observations import fingerprint, observe
from ibpzoo.data.tables import looks_mixed, observe_table
from ibpzoo.hashing import initialisation
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.proposal import Directions
from ibpzoo.io.checkpoints import Checkpoint
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.model import Model, whole_number
from ibpzoo.models.spec import to_spec
from ibpzoo.models.supervised import Supervised
from ibpzoo.sampler import warmup as search
from ibpzoo.sampler.footprint import check_size
from ibpzoo.sampler.meter import Meter, meter_for
from ibpzoo.sampler.run import Run, Setup, Share, Sweeping, default_effort
from ibpzoo.sampler.sampling import sample
from ibpzoo.sampler.sharding import Shard, agree, mesh_for, part_of
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import PathLike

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
        labels: for a supervised model, each row's class, or None or NaN if that is unknown. A 0/1
            table of two or more columns gives tags, and rows that share more of them are nearer.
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

    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    >>> ibp.fit(ibp.IBP(), X, draws=200, seed=0).features.shape
    (3, 36)
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"fit takes a model first, as in fit(IBP(), X), but it got {type(model).__name__}."
        )
    chains = whole_number("chains", chains, 1)
    draws = draws if draws is None else whole_number("draws", draws, 1)
    warmup = warmup if warmup is None else whole_number("warmup", warmup, 0)
    seed = seed if seed is None else whole_number("seed", seed, 0)
    if not isinstance(shard, bool | np.bool_ | None) and model.couples_rows:
        raise InputError(
            "Triplets tie rows together, so they cannot be sharded among processes. Give all the "
            "rows to one, with shard=True."
        )
    mesh = mesh_for(shard)
    check_size(model, X, chains, mesh)
    model, notes = model.for_table(X, mesh)
    if isinstance(model.likelihood, Mixed):
        values, axes = observe_table(X, model.likelihood.table, notes)
        for aside in notes:
            warnings.warn(
                f"From X, {aside}. To keep it, give its kind in Mixed(columns=...).", stacklevel=2
            )
    else:
        values, axes = observe(
            X, model.likelihood, model.reserved_names, borrow=not model.copies_data
        )
    check_order(X, labels=labels, base_codes=base_codes)
    agree(mesh, model, axes, chains, draws, warmup, seed, checkpoint is None)
    digest = fingerprint(values)
    keeper = None if checkpoint is None else Checkpoint(checkpoint, values, digest, mesh)
    if seed is None:
        fresh = int(gathered(mesh, secrets.randbits(32))[0])
        seed = keeper.seed if keeper and keeper.seed is not None else fresh

    starter = starter_for(model)
    given = {"labels": labels, "triplets": triplets, "base_codes": base_codes}
    setup: Setup = starter.prepare(model, values, axes, given, seed, chains, draws or 100, mesh)
    if model.mixes and model.likelihood is None and not setup.model.resolved_likelihood.binary:
        setup = setup._replace(axes=axes._replace(looks_mixed=looks_mixed(values, axes)))
    call: Any = {"seed": seed, "chains": chains, "warmup": warmup}
    run = keeper.resume(model.as_asked(setup.model), setup, draws, **call) if keeper else None
    model = setup.model
    try:
        to_spec(model)
    except ValueError as error:
        warnings.warn(f"This fit will run, but it cannot be saved. {error}", stacklevel=2)

    problem = (
        run.problem(values, mesh) if run else model.problem(values, setup.units, mesh, pad=True)
    )
    effort = default_effort(model, axes.shape[1:], problem)
    setup = setup._replace(
        warmup=effort.warmup if warmup is None else warmup,
        ceiling=setup.ceiling and min(setup.ceiling, effort.ceiling),
        share=(part := part_of(mesh)) and Share(*part, problem.data.n),
    )
    passes = model.sweep(problem).passes + model.lists  # so dear draws get fewer batches
    batch, batches = (draws, 1) if draws else (effort.draws, 1 + MOST_EXTENSIONS // passes)
    with meter_for(0, setup.warmup + batch, progress) as meter:
        directions = None if isinstance(run, Sweeping) else search.directions_for(model, problem)
        if run is None:
            run = starter.start(setup, problem, directions, chains)
            problem = run.model.with_factors(problem, run.setup.supervision)
        else:
            run = run.padded(problem)
        course = _course(run, problem, directions, batch, batches, meter)
        del run  # or its first state would stay in memory to the end
        last, interrupted = follow(meter, course, keeper)
    result = concluded(last, values, digest, interrupted)
    for note in warnings_of(result, interrupted):
        warnings.warn(note, stacklevel=2)
    return result


def starter_for(model: Model) -> Any:
    """The module whose ``prepare``, ``start`` and ``start_for_kernel`` begin this model's runs."""
    return initialisation if isinstance(model, Supervised) else search


def _course(
    run: Any,
    problem: Problem,
    directions: Directions | None,
    batch: int,
    batches: int,
    meter: Meter,
) -> Iterator[Run]:
    """The rest of a run, from wherever it stands. What comes next depends on the run alone."""
    yield run
    for run in search.warm_up(run, problem, directions):  # noqa: B020
        yield run
    while run.made < batch * batches and (
        run.made % batch or not run.made or findings_of(run).wants_more_draws()
    ):
        goal = (run.made // batch + 1) * batch
        meter.last = run.setup.warmup + goal
        for run in sample(run, problem, goal - run.made):  # noqa: B020
            run = pooled(run, problem.data.mesh) if run.made == goal else run
            yield run
