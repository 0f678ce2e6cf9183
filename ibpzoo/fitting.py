"""``fit``: the one call."""

from __future__ import annotations

import secrets
import warnings
from typing import Any

from .bits import with_code
from .diagnostics import truncation_note, wants_more_draws
from .first_code import start_supervised
from .models.model import Model, whole_number
from .models.supervised import Supervised
from .models.supervision import supervision_of
from .new_data import check_order
from .observations import fingerprint, observe
from .posterior import own_names
from .progress import follow, progress_bar
from .result import Fit
from .run import default_effort
from .sampling import sample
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
        progress: whether to show a bar. By default, on a terminal or in a notebook.
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"fit takes a model first, as in fit(IBP(), X), but it got {type(model).__name__}."
        )
    chains = whole_number("chains", chains, 1)
    draws = draws if draws is None else whole_number("draws", draws, 1)
    warmup = warmup if warmup is None else whole_number("warmup", warmup, 0)
    seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
    values, axes = observe(X, model.likelihood, taken=own_names(model))
    supervision = None
    if isinstance(model, Supervised):
        check_order(X, labels=labels, base_codes=base_codes)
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
        model = model.resolved(values, axes.shape[1:])
    try:
        to_spec(model)
    except ValueError as error:
        warnings.warn(f"This fit will run, but it cannot be saved. {error}", stacklevel=2)
    units = model.units(values)
    problem = model.problem(values, units)
    effort = default_effort(model, problem)
    draws, extensions = (draws, 0) if draws else (effort.draws, MOST_EXTENSIONS)
    warmup = effort.warmup if warmup is None else warmup
    common: Any = {"axes": axes, "units": units, "seed": seed, "chains": chains, "warmup": warmup}

    with progress_bar(warmup + draws, progress) as bar:
        if isinstance(model, Supervised) and supervision is not None:
            run, directions = start_supervised(model, problem, supervision, **common), None
            problem = run.supervised(problem)
        else:
            directions = directions_for(model, problem)
            run = start(model, problem, directions, ceiling=effort.ceiling, **common)
        run = follow(bar, warm_up(run, problem, directions))
        run = follow(bar, sample(run, problem, draws))
        for _ in range(extensions):
            if not wants_more_draws(run):
                break
            bar.total += draws
            run = follow(bar, sample(run, problem, draws))
    if note := truncation_note(run):
        warnings.warn(note, stacklevel=2)
    return Fit(run if supervision is None else with_code(run, values), values, fingerprint(values))
