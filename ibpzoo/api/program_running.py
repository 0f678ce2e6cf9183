"""From a NumPyro function and its data to chains that have stopped."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ibpzoo.api.progress import follow
from ibpzoo.api.result import Fit
from ibpzoo.api.running import Options, run_chains
from ibpzoo.inference.general.density import Values
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.io.program_files import ProgramCheckpoint
from ibpzoo.models.combinations import check_program
from ibpzoo.programs.built_in import own_call
from ibpzoo.programs.call import Call
from ibpzoo.programs.chains import Chains, Searching, effort_for, searched, swept
from ibpzoo.programs.findings import Findings
from ibpzoo.programs.fitted import Fitted
from ibpzoo.programs.labels import Labels
from ibpzoo.programs.outline import Outline
from ibpzoo.programs.program import Program
from ibpzoo.sampler.meter import Meter, Standing, meter_for
from ibpzoo.system.errors import InputError


def run_program(
    function: Callable[..., Any], X: Any, model_kwargs: Any, options: Options
) -> tuple[Fitted, Program, bool]:
    """Fit ``function(X, **model_kwargs)``, or carry it on from a checkpoint.

    Returns:
        The fit, the program that it ran, and whether Ctrl-C stopped it.
    """
    if options.shard:
        raise InputError("A NumPyro function of your own is fitted on one device. Leave out shard.")
    refuse_if_forked()
    call = Call.of(function, X, model_kwargs)
    checkpoint = None if options.checkpoint is None else ProgramCheckpoint(options.checkpoint)
    with meter_for(0, 1, options.progress) as meter:
        program = Program(call)
        outline = Outline.of(program)
        rest: dict[str, Any] = {
            "outline": outline,
            "labels": Labels.of(X),
            "X": call.args[0],
            "kwargs": dict(call.kwargs),
            "digest": call.digest(),
        }
        settings = {"seed": options.seed, "chains": options.chains, "warmup": options.warmup}
        saved = checkpoint.resume(rest, options.draws, **settings) if checkpoint else None
        chains, interrupted = follow(
            meter, _course(program, outline, options, saved, meter), checkpoint
        )
    return Fitted(chains=chains, **rest), program, interrupted


def carry_on(
    program: Program, chains: Chains, draws: int, progress: bool | None
) -> tuple[Chains, bool]:
    """Make ``draws`` more draws in each chain. Return them, and whether Ctrl-C stopped them."""

    def course() -> Iterator[Chains]:
        yield chains
        yield from swept(program, chains, chains.made + draws)

    done = chains.standing.done
    with meter_for(done, done + draws, progress) as meter:
        return follow(meter, course())


def starts_from_built_in(
    program: Program, seed: int, chains: int
) -> list[tuple[np.ndarray, Values]] | None:
    """Each chain's start, from a short fit of the ibpzoo model inside a program by its own kernels.

    It is None if the program has no such model that can be fitted by itself, or if that has
    amplitudes. Its chains may then leave a column almost no noise, and NUTS would stick there.
    """
    recorder = program.structure.built_in
    if recorder is None or (own := own_call(program.structure)) is None:
        return None
    model, X, inputs = own
    check_program(model)
    if model.amplitudes:
        return None
    supervision = {
        name: recorder.arguments.get(name) for name in ("labels", "triplets", "base_codes")
    }
    model = model.replace(max_features=program.size).settled()
    options = Options(chains, draws=1, seed=seed, progress=False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        outcome = run_chains(model, X, supervision, inputs, options)
        samples = Fit(*outcome[:3]).get_samples()
    names = {name: site["name"] for name, site in recorder.after.items() if name in samples}
    starts = []
    for chain in range(chains):
        given = {names[name]: samples[name][chain] for name in names}
        z = given[program.structure.presence].T.astype(bool)
        shapes = program.structure.sites
        given = {name: value for name, value in given.items() if value.shape == shapes[name].shape}
        starts.append((z, program.starting_at(given)[0]))
    return starts


def _course(
    program: Program, outline: Outline, options: Options, saved: Chains | None, meter: Meter
) -> Iterator[Chains | Searching]:
    """Take a run through its search, burn-in and sampling, and yield it as it goes."""
    effort = effort_for(program)
    warmup = effort.warmup if options.warmup is None else options.warmup
    batch, batches = (options.draws, 1) if options.draws else (effort.draws, effort.batches)
    meter.last = (saved.warmup if saved else warmup) + batch
    if saved is None:
        seed = secrets.randbits(32) if options.seed is None else options.seed
        yield Searching(Standing(0, max(warmup, 1), warmup, np.zeros((options.chains, 1, 1))))
        starts = starts_from_built_in(program, seed, options.chains)
        chains = yield from searched(program, seed, options.chains, warmup, starts)
    else:
        chains = saved
    yield chains
    while chains.made < batch * batches and (
        chains.made % batch or not chains.made or Findings(outline, chains).wants_more_draws
    ):
        goal = (chains.made // batch + 1) * batch
        meter.last = chains.warmup + goal
        for chains in swept(program, chains, goal):  # noqa: B020
            yield chains
