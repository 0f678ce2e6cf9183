"""``fit``: the one call."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.relabelling import pooled
from ibpzoo.analysis.revising import revised, undecided_in
from ibpzoo.api.preparing import prepared
from ibpzoo.api.progress import follow
from ibpzoo.api.result import Fit, concluded, findings_of, warnings_of
from ibpzoo.data.new_data import check_order
from ibpzoo.data.observations import Axes, fingerprint
from ibpzoo.data.ranges import ranges_for
from ibpzoo.data.tables import looks_mixed
from ibpzoo.hashing import initialisation
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.proposal import Directions
from ibpzoo.io.checkpoints import Checkpoint
from ibpzoo.models.model import Model, whole_number
from ibpzoo.models.spec import to_spec
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler import warmup as search
from ibpzoo.sampler.footprint import check_size
from ibpzoo.sampler.meter import Meter, meter_for
from ibpzoo.sampler.run import Run, Searching, Setup, Share, default_effort
from ibpzoo.sampler.sampling import sample
from ibpzoo.sampler.sharding import Shard, agree, mesh_for, part_of
from ibpzoo.system import memory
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
    keeper = None if checkpoint is None else Checkpoint(checkpoint, mesh)
    asked, model, values, axes, notes = prepared(
        model, X, mesh, not (keeper and keeper.is_unscreened)
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    check_order(X, labels=labels, base_codes=base_codes)
    agree(mesh, asked, axes, chains, draws, warmup, seed, checkpoint is None)
    digest = fingerprint(values)
    if keeper:
        keeper.attach(values, digest, model)
    if seed is None:
        fresh = int(gathered(mesh, secrets.randbits(32))[0])
        seed = keeper.seed if keeper and keeper.seed is not None else fresh
    if asked.mixes and asked.likelihood is None and not model.resolved_likelihood.binary:
        axes = axes._replace(looks_mixed=looks_mixed(values, axes))

    given = {"labels": labels, "triplets": triplets, "base_codes": base_codes}
    job = _Job(model, values, axes, given, seed, chains, draws, warmup, mesh)
    undecided = undecided_in(model, axes.shape[1:], bool(getattr(asked, "anchored", False)))
    setup = job.setup(undecided)
    call: Any = {"seed": seed, "chains": chains, "warmup": warmup}
    run = keeper.resume(asked.as_asked(setup.model), setup, draws, **call) if keeper else None
    try:
        to_spec(setup.model, allow_code=True)
    except ValueError as error:
        warnings.warn(f"This fit will run, but it cannot be saved. {error}", stacklevel=2)

    with meter_for(0, 1, progress) as meter:
        course = _course(job, run or setup, meter)
        del run  # or its first state would stay in memory to the end
        last, interrupted = follow(meter, course, keeper)
    result = concluded(last, values, digest, interrupted)
    for category, note in warnings_of(result, interrupted):
        warnings.warn(note, category, stacklevel=2)
    return result


def starter_for(model: Model) -> Any:
    """The module whose ``prepare``, ``start`` and ``start_for_kernel`` begin this model's runs."""
    return initialisation if isinstance(model, Supervised) else search


class _Job(NamedTuple):
    """The checked arguments of one call to ``fit``. Its model's priors are not yet resolved."""

    model: Model
    values: Any
    axes: Axes
    supervision: dict[str, Any]
    seed: int
    chains: int
    draws: int | None
    warmup: int | None
    mesh: Mesh | None

    def setup(self, undecided: tuple[str, ...]) -> Setup:
        """The model resolved from the data, with the choices that wait for the end of a search."""
        setup: Setup = starter_for(self.model).prepare(
            *(self.model, self.values, self.axes, self.supervision),
            *(self.seed, self.chains, self.draws or 100, self.mesh),
        )
        ranges = ranges_for(setup.model, self.values, self.mesh)
        return setup._replace(ranges=ranges, undecided=undecided)


def _course(job: _Job, start: Run | Setup, meter: Meter) -> Iterator[Run]:
    """The rest of a run, from its setup or from wherever a checkpoint left it.

    What comes next depends on the run alone, so a break changes no draw.
    """
    run, problem, directions = _begun(job, start, meter)
    del start
    yield run
    for run in search.search(run, problem, directions):  # noqa: B020
        yield run
    if run.setup.undecided and (better := _revised(job, run)):
        del run, problem, directions
        yield from _course(*better, meter)
        return
    for run in search.burn_in(run := run.replace(undecided=()), problem):  # noqa: B020
        yield run
    batch, batches = _batches(job, run.model, problem)
    while run.made < batch * batches and (
        run.made % batch or not run.made or findings_of(run).wants_more_draws()
    ):
        goal = (run.made // batch + 1) * batch
        meter.last = run.setup.warmup + goal
        for run in sample(run, problem, goal - run.made):  # noqa: B020
            run = pooled(run, problem.data.mesh) if run.made == goal else run
            yield run


def _begun(job: _Job, start: Run | Setup, meter: Meter) -> tuple[Any, Problem, Directions | None]:
    """A run that is ready for its next step, its problem, and any directions for its search."""
    if isinstance(start, Run):
        problem = start.problem(job.values, job.mesh)
        meter.last = start.setup.warmup + _batches(job, start.model, problem)[0]
        searching = isinstance(start, Searching)
        directions = search.directions_for(start.setup.model, problem) if searching else None
        return start.padded(problem), problem, directions
    model = start.model
    problem = model.problem(job.values, start.units, job.mesh, pad=True)
    effort = default_effort(model, job.axes.shape[1:], problem)
    setup = start._replace(
        warmup=effort.warmup if job.warmup is None else job.warmup,
        ceiling=start.ceiling and min(start.ceiling, effort.ceiling),
        share=(part := part_of(job.mesh)) and Share(*part, problem.data.n),
    )
    meter.last = setup.warmup + (job.draws or effort.draws)
    directions = search.directions_for(model, problem)
    run = starter_for(model).start(setup, problem, directions, job.chains)
    return run, run.model.with_factors(problem, run.setup.supervision), directions


def _revised(job: _Job, run: Run) -> tuple[_Job, Setup] | None:
    """The job and the setup to start again with, if a finished search calls for another model."""
    if not run.steps:  # there was no search to judge by
        return None
    if getattr(run.model, "clips", False) != getattr(job.model, "clips", False):
        # The run is from a checkpoint that was saved after its edges were chosen.
        job = job._replace(model=cast(Transforming, job.model).with_clipped_edges())
    if (revision := revised(job.model, run, job.values, job.mesh)) is None:
        return None
    job = job._replace(model=revision.model)
    try:
        return job, job.setup(revision.undecided)
    except memory.TooLarge:  # the verdict will say what the fit lacks
        return None


def _batches(job: _Job, model: Model, problem: Problem) -> tuple[int, int]:
    """How many draws make a batch, and at most how many batches there are."""
    if job.draws:
        return job.draws, 1
    passes = model.sweep(problem).passes + model.lists  # so expensive draws get fewer batches
    return default_effort(model, job.axes.shape[1:], problem).draws, 1 + MOST_EXTENSIONS // passes
