"""The engine of the supervised IBP's linear-Gaussian model, in which Z makes X."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax import Array

from ibpzoo.engines.supervised import CodeEngine
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import empty_state, resized
from ibpzoo.inference.kernels.hyperparameters import HYPERPARAMETERS
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.inference.supervised.codes import BIT_WEIGHTS, scan_gaussian
from ibpzoo.models.supervised_gaussian import ridge_solution


class GaussianCodeEngine(CodeEngine):
    """The complement and the births do not see the triplets, so its sweep has neither."""

    def sweep(self, problem: Problem) -> Sweep:
        moves = HYPERPARAMETERS, *problem.prior.moves(problem), BIT_WEIGHTS
        return Sweep(moves, scan_gaussian, matched=False)

    def started(self, problem: Problem, z: np.ndarray, known: np.ndarray, steps: int) -> State:
        """The features and the offset come from a ridge regression of X on the code."""
        rows = problem.data.n
        x = np.asarray(problem.data.x, np.float64)[:rows]
        design = np.c_[z.T, np.full(rows, float(problem.likelihood.has_offset))]
        solved = ridge_solution(design[known], x[known])
        if not known.all():  # the other rows take the nearest of the codes
            codes = np.unique(design[known], axis=0)
            means = codes @ solved
            design[~known] = codes[(x[~known] @ means.T - (means**2).sum(1) / 2).argmax(1)]

        squares = ((x - design @ solved) ** 2).sum(0)
        counts = rows * (np.arange(len(squares)) < len(squares) - problem.data.spare)
        one_chain = _fitted(
            problem,
            problem.data.pad(design[:, :-1].T > 0),
            solved[:-1].astype(np.float32),
            solved[-1].astype(np.float32),
            np.stack([counts, squares]).astype(np.float32),
        )
        return jax.tree.map(lambda array: np.asarray(array)[0], one_chain)


@compiled()
def _fitted(problem: Problem, z: Array, features: Any, offset: Any, statistics: Any) -> State:
    """One chain with these values, and with hyperparameters that suit them."""
    params = problem.likelihood.estimate(statistics, features, z.any(1))
    state = empty_state(problem, len(z))
    state = state._replace(features=features, offset=offset, z=z, params=params)
    return resized(problem, jax.tree.map(lambda array: array[None], state), len(z))
