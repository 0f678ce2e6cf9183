"""From a call's arguments to chains that have stopped: the course of a fit, for any engine."""

from __future__ import annotations

import itertools
import secrets
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.relabelling import pooled
from ibpzoo.analysis.revising import revised
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.api.preparing import prepared
from ibpzoo.api.progress import follow
from ibpzoo.api.surveying import surveyed
from ibpzoo.choosing.choice import Unchosen
from ibpzoo.data.new_data import check_order
from ibpzoo.data.observations import fingerprint
from ibpzoo.data.questionnaires import is_questionnaire
from ibpzoo.data.ranges import ranges_for
from ibpzoo.engines import engine_for
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.io.checkpoints import Checkpoint
from ibpzoo.models.combinations import check_program
from ibpzoo.models.common.choices import PRESENCE
from ibpzoo.models.model import Model
from ibpzoo.models.sites.amplitudes import DENSE_ALPHA
from ibpzoo.models.spec import to_spec
from ibpzoo.sampler import warmup
from ibpzoo.sampler.engine import Request
from ibpzoo.sampler.footprint import check_size
from ibpzoo.sampler.meter import Meter, meter_for
from ibpzoo.sampler.run import Run, Sampled, Searching, Setup, Share
from ibpzoo.sampler.sampling import sample
from ibpzoo.sampler.schedule import FEW_ROWS, Schedule
from ibpzoo.sampler.sharding import Shard, agree, mesh_for, part_of
from ibpzoo.system import memory
from ibpzoo.system.errors import NotConverged
from ibpzoo.system.files import PathLike


class Options(NamedTuple):
    """How to run a fit: the arguments of ``fit`` that concern neither the model nor the data.

    Attributes:
        chains: how many chains to run.
        draws: how many draws to keep from each chain, or None to choose from the data.
        warmup: the most steps of search and burn-in, or None to choose from the data.
        seed: the random seed, or None for a checkpoint's or a fresh one.
        progress: whether to show progress, or None to show it on a terminal or in a notebook.
        checkpoint: a file to save to as the run goes, and to carry on from.
        shard: whether to spread the rows over devices, or (address, count, id) for processes.
    """

    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    seed: int | None = None
    progress: bool | None = None
    checkpoint: PathLike | None = None
    shard: Shard = False


class Outcome(NamedTuple):
    """A run that has stopped, with what a ``Fit`` needs besides.

    Attributes:
        run: the chains and their draws.
        values: the checked training data.
        digest: that data's fingerprint.
        interrupted: whether Ctrl-C stopped the run.
    """

    run: Sampled
    values: Any
    digest: str
    interrupted: bool


def run_chains(
    model: Model | Unchosen,
    X: Any,
    supervision: dict[str, Any],
    inputs: dict[str, Any],
    options: Options,
) -> Outcome:
    """Check the data, settle the model, and run the chains, or carry them on from a checkpoint.

    Args:
        model, X: as the user gave them to ``fit``, with ``Unchosen`` for no model.
        supervision: the ``labels``, ``triplets`` and ``base_codes``, each as given or None.
        inputs: what the user gave for each kind of optional part, by its name, or None.
        options: the run's length, seed, progress display, checkpoint and sharding.
    """
    is_supervised = supervision["labels"] is not None or supervision["triplets"] is not None
    # Until a model is chosen, the cheapest of its kind stands for it, so that refusals are quick.
    least = model.least(is_supervised) if isinstance(model, Unchosen) else model
    check_program(least)
    if not isinstance(options.shard, bool | np.bool_ | None):
        engine_for(least).check_processes()
    mesh = mesh_for(options.shard)
    check_size(engine_for(least), X, options.chains, mesh)
    checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint, mesh)
    chosen = None
    if isinstance(model, Unchosen):
        from ibpzoo.api.choosing import chosen_for  # only now, as a named model needs no pilot

        model, chosen = chosen_for(model, X, is_supervised, inputs["covariates"], mesh, checkpoint)
        check_size(engine_for(model), X, options.chains, mesh)

    screens = not (checkpoint and checkpoint.is_unscreened)
    asked, model, values, axes, notes = prepared(model.replace(parts=()), X, mesh, screens, inputs)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    check_order(X, labels=supervision["labels"], base_codes=supervision["base_codes"], **inputs)
    agree(mesh, asked, axes, *options[:4], checkpoint is None)
    digest = fingerprint(values)
    if checkpoint:
        checkpoint.attach(values, digest, model)

    model, axes = surveyed(model, values, axes, mesh, checkpoint.model if checkpoint else None)

    seed = _seed(options, checkpoint, mesh)
    encoded = model.inputs_from(inputs, axes.shape[0])
    request = Request(values, axes, encoded, supervision, seed, *options[:3], mesh)
    undecided = model.open_choices(axes.shape[1:], asked)
    if PRESENCE in undecided and is_questionnaire(values, model.resolved_likelihood, mesh):
        # Response styles would pass for features that few rows have, and would blur the traits.
        model = model.replace(alpha=DENSE_ALPHA)
    setup = _setup(model, request, undecided)._replace(chosen=chosen)
    start: Run | Setup = setup
    if checkpoint:
        settings = {"seed": seed, "chains": options.chains, "warmup": options.warmup}
        start = (
            checkpoint.resume(asked.as_asked(setup.model), setup, options.draws, **settings)
            or setup
        )
    try:
        to_spec(setup.model, allow_code=True)
    except ValueError as error:
        warnings.warn(f"This fit will run, but it cannot be saved. {error}", stacklevel=3)

    with meter_for(0, 1, options.progress) as meter:
        course = _course(model, request, start, meter)
        del start  # or its first state would stay in memory to the end
        run, interrupted = follow(meter, course, checkpoint)
    return Outcome(run, values, digest, interrupted)


def carry_on(run: Sampled, values: Any, digest: str, draws: int, progress: bool | None) -> Outcome:
    """Make ``draws`` more draws in each chain of a finished run, on its training ``values``.

    Args:
        run: the finished run.
        values: its checked training data.
        digest: that data's fingerprint, which is passed on to the outcome.
        draws: how many draws to add to each chain.
        progress: whether to show progress, or None to show it on a terminal or in a notebook.
    """
    refuse_if_forked()
    problem = run.problem(values)
    run = run.padded(problem)
    with meter_for(run.done, run.done + draws, progress) as meter:
        run, interrupted = follow(meter, itertools.chain([run], sample(run, problem, draws)))
    return Outcome(run, values, digest, interrupted)


def concluded(run: Sampled, values: Any) -> tuple[Sampled, Sampled]:
    """Finish a stopped run: remove its padding, and fix whatever must not change later.

    A hash code is one such thing. ``values`` is the training data, or None if it is not at hand.

    Returns:
        The run with all its kept draws, and the run with only the draws that a file keeps.
    """
    whole = run.widened(0).replace(draws=run.draws.joined())
    compact = whole.replace(draws=whole.draws.compact())
    compact = compact.engine.findings(compact).concluded(values)
    return compact.replace(draws=whole.draws), compact


def warn_of(verdict: Verdict, interrupted: bool) -> None:
    """Issue a new fit's warnings: discounted cells, the truncation, misfit and non-convergence.

    If the fit was ``interrupted``, the last two are skipped, so that it waits for no check.
    """
    notes: list[tuple[type[Warning], str | None]] = [
        (UserWarning, verdict.discounts),
        (UserWarning, verdict.findings.truncation_note()),
    ]
    if not interrupted:
        notes += [
            (UserWarning, verdict.misfit_warning),
            (NotConverged, verdict.convergence_warning),
        ]
    for category, note in notes:
        if note:
            warnings.warn(note, category, stacklevel=3)


def _seed(options: Options, checkpoint: Checkpoint | None, mesh: Mesh | None) -> int:
    """The user's seed, or else the checkpoint's, or else a fresh one that all processes share."""
    if options.seed is not None:
        return options.seed
    fresh = int(gathered(mesh, secrets.randbits(32))[0])
    return checkpoint.seed if checkpoint and checkpoint.seed is not None else fresh


def _setup(model: Model, request: Request, undecided: tuple[str, ...]) -> Setup:
    """Resolve the model from the data, and return what the chains need in order to start.

    ``undecided`` names the choices, such as heavy tails, that wait for the end of the search.
    """
    setup = engine_for(model).prepare(request)
    ranges = ranges_for(setup.model, request.values, request.mesh)
    return setup._replace(ranges=ranges, undecided=undecided)


def _course(model: Model, request: Request, start: Run | Setup, meter: Meter) -> Iterator[Run]:
    """Take a run through its search, burn-in and sampling, and yield it after each piece of work.

    What comes next depends on the run alone, so a break changes no draw. If the search calls for a
    revised model, the run starts again with that.

    Args:
        model: the model that the run began with, before its priors were resolved.
        request: the data and the other arguments of ``fit``.
        start: a new run's setup, or a run as a checkpoint left it.
        meter: the progress display, whose total grows with each batch of draws.
    """
    run, problem, directions = _begun(request, start, meter)
    del start
    yield run
    for run in warmup.search(run, problem, directions):  # noqa: B020
        yield run
    if run.setup.undecided and (revision := _revised(model, request, run)):
        del run, problem, directions
        yield from _course(revision[0], request, revision[1], meter)
        return
    for run in warmup.burn_in(run := run.replace(undecided=()), problem):  # noqa: B020
        yield run

    schedule = _schedule(request, run, problem)
    while run.made < schedule.looks[-1] and _goes_on(run, schedule):
        goal = schedule.after(run.made)
        meter.last = run.setup.warmup + max(goal, schedule.batch)
        for run in sample(run, problem, goal - run.made):  # noqa: B020
            run = pooled(run, problem.data.mesh) if run.made == goal else run
            yield run


def _goes_on(run: Any, schedule: Schedule) -> bool:
    """Whether a warmed-up run that has not reached its last look should make more draws."""
    if run.made not in schedule.looks:
        return True
    findings = run.engine.findings(run)
    if run.made < schedule.batch:
        return not (findings.has_ample_draws or findings.have_parted)
    return findings.wants_more_draws()


def _begun(
    request: Request, start: Run | Setup, meter: Meter
) -> tuple[Any, Problem, Directions | None]:
    """Start a new run or resume a saved one, and set the progress meter's total.

    ``start`` is a new run's setup, or a run from a checkpoint.

    Returns:
        The run, ready for its next step; its problem; and the data's principal directions, or None
        if no search needs them.
    """
    if isinstance(start, Run):
        problem = start.problem(request.values, request.mesh)
        meter.last = start.setup.warmup + _schedule(request, start, problem).batch
        directions = None
        if isinstance(start, Searching):
            directions = warmup.directions_for(start.setup.engine, problem)
        return start.padded(problem), problem, directions

    engine = start.engine
    problem = engine.problem(request.values, start.units, start.inputs, request.mesh, pad=True)
    effort = engine.effort(request.axes.shape[1:], problem)
    place = part_of(request.mesh)
    setup = start._replace(
        warmup=effort.warmup if request.warmup is None else request.warmup,
        ceiling=start.ceiling and min(start.ceiling, effort.ceiling),
        share=Share(*place, problem.data.n) if place else None,
    )
    meter.last = setup.warmup + (request.draws or effort.draws)
    directions = warmup.directions_for(engine, problem)
    run = engine.start(setup, problem, directions, request.chains)
    return run, run.engine.supervised(problem, run.setup.supervision), directions


def _revised(model: Model, request: Request, run: Run) -> tuple[Model, Setup] | None:
    """The model and the setup to start again with, if a finished search calls for another model.

    It is None if the model stands, or if the revised one would not fit in memory. ``model`` is the
    one that the run began with, before its priors were resolved.
    """
    if not run.steps:  # there was no search to judge by
        return None
    # The run may be from a checkpoint that was saved after its edges were chosen.
    revision = revised(model.with_edges_of(run.model), run, request.values, request.mesh)
    if revision is None:
        return None
    try:
        setup = _setup(revision.model, request, revision.undecided)
        return revision.model, setup._replace(chosen=run.setup.chosen)
    except memory.TooLarge:  # the verdict will say what the fit lacks
        return None


def _schedule(request: Request, run: Run, problem: Problem) -> Schedule:
    """When the run may stop. If the user asked for a number of draws, that is its only batch."""
    if request.draws:
        return Schedule(request.draws)
    effort = run.engine.effort(run.item, problem)
    return Schedule(effort.draws, effort.batches, stops_early=problem.data.n > FEW_ROWS)
