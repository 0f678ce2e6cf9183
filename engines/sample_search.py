"""Searching a sample of a large table first, so that little is left to try on all its rows.

Most of a search is spent in showing that no feature should be deleted, split or recombined. A few
thousand rows show that as well as a million do. Only a rare feature needs them all, so births
are still tried on the whole table, and one that succeeds reopens its neighbours.
"""

from __future__ import annotations

import collections
from typing import Any, cast

import jax
import numpy as np

from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions
from ibpzoo.inference.interfaces.states import resized
from ibpzoo.inference.numerics.chains import MANY_ROWS
from ibpzoo.inference.search.local_search import LocalSearch
from ibpzoo.sampler import warmup
from ibpzoo.sampler.run import Searching

SAMPLE_ROWS = 2**13
"""How many rows are searched first."""

LEAST_CELLS = 2**22
"""In a smaller table, the search of a sample saves less time than compiling it takes."""


def gains_from_sample(problem: Problem) -> bool:
    """Whether a complete linear-Gaussian problem is large, dense and on one device."""
    data = problem.data
    is_large = data.n >= MANY_ROWS and data.n * data.pixels >= LEAST_CELLS
    return is_large and data.mesh is None and not data.sparse and not problem.parts


def after_sample(run: Searching, problem: Problem, directions: Directions | None) -> Searching:
    """A new run whose chains hold what each found in a random sample of the rows.

    Args:
        run: a run that has taken no step.
        problem: its complete linear-Gaussian problem, with all the rows.
        directions: the principal directions of all the rows.
    """
    x = np.asarray(problem.data.x)
    rng = np.random.default_rng([run.setup.seed, 4])
    rows = np.sort(rng.choice(problem.data.n, SAMPLE_ROWS, replace=False))
    sample = problem._replace(data=Data.whole(x[rows], width=problem.data.width))
    first = warmup.start_at(run.setup, sample, run.states.size, run.chains)
    (last,) = collections.deque(warmup.search(first, sample, directions), maxlen=1)

    found = jax.device_get(last.states)
    has = [_rounded_codes(x, *chain) for chain in zip(found.features, found.offset, strict=True)]
    is_allowed = found.z.any(-1, keepdims=True) & (np.arange(len(x)) < problem.data.n)
    states = resized(problem, found._replace(z=np.stack(has) & is_allowed), found.size)

    search = cast(LocalSearch, run.engine.search(problem))
    progress: Any = warmup.start_at(run.setup, sample, found.size, run.chains).progress
    tried = [proposal.patience * proposal.on_column for proposal in search.proposals]
    failures = np.asarray(progress.failures) + np.array(tried, np.int32)[:, None]
    return run.replace(states=states, progress=progress._replace(failures=failures))


def _rounded_codes(x: np.ndarray, features: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(features, rows): a first guess at Z, by rounding each row's least-squares coefficients."""
    inverse = np.linalg.pinv(features, rtol=1e-4)
    return (x @ inverse - offset @ inverse).T > 0.5
