"""``fit``: the one call."""

from __future__ import annotations

import secrets
import warnings
from typing import Any

from .diagnostics import truncation_note, wants_more_draws
from .models.model import Model, whole_number
from .observations import fingerprint, observe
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
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Find the features in X.

    Args:
        model: an ``IBP``, a ``TransformedIBP`` or a ``TypedTransformedIBP``.
        X: an array, DataFrame, DataArray or SciPy sparse matrix, with rows on axis 0 and NaN
            for what is missing. Two axes are a table or signals, three are images, and four
            are colour images.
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
    values, axes = observe(X, model.likelihood, taken=("types",) if model.type_names else ())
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

    with progress_bar(warmup + draws, progress) as bar:
        directions = directions_for(model, problem)
        run = start(
            model,
            problem,
            directions,
            axes=axes,
            units=units,
            seed=seed,
            chains=chains,
            warmup=warmup,
            ceiling=effort.ceiling,
        )
        run = follow(bar, warm_up(run, problem, directions))
        run = follow(bar, sample(run, problem, draws))
        for _ in range(extensions):
            if not wants_more_draws(run):
                break
            bar.total += draws
            run = follow(bar, sample(run, problem, draws))
    if note := truncation_note(run):
        warnings.warn(note, stacklevel=2)
    return Fit(run, values, fingerprint(values))
