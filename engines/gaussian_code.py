"""The engine of the supervised IBP's linear-Gaussian model, in which Z makes X."""

from __future__ import annotations

from typing import Any, cast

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
from ibpzoo.inference.supervised.gaussian_births import BIRTH_OR_DEATH
from ibpzoo.models.supervised_gaussian import ridge_solution
from ibpzoo.models.supervision.evidence import gaussian_evidence
from ibpzoo.models.supervision.shortest import Evidence


class GaussianCodeEngine(CodeEngine):
    """The engine of the supervised linear-Gaussian IBP, in which a hash code Z generates X."""

    def sweep(self, problem: Problem) -> Sweep:
        moves = HYPERPARAMETERS, *problem.prior.moves(problem), BIT_WEIGHTS
        births = (BIRTH_OR_DEATH,) if self.model.infers_length else ()
        return Sweep((*moves, *births), scan_gaussian, matched=False)

    def evidence(self, problem: Problem, groups: np.ndarray, rows: np.ndarray) -> Evidence:
        by_column = np.size(cast(Any, problem.likelihood).noise.unit) > 1
        x = problem.data.unpadded[rows].astype(float)
        return gaussian_evidence(x, groups[rows], by_column, problem.likelihood.has_offset)

    def started(self, problem: Problem, z: np.ndarray, known: np.ndarray, steps: int) -> State:
        """One chain's first state, whose features and offset regress X on a code, by ridge.

        Args:
            z: (bits, rows), the code to start from.
            known: (rows,), which rows' codes are known. Each other row takes the known code whose
                mean is nearest to it.
            steps: not used, as the regression has a closed form.
        """
        rows = problem.data.n
        x = np.asarray(problem.data.x, np.float64)[:rows]
        design = np.c_[z.T, np.full(rows, float(problem.likelihood.has_offset))]
        coefficients = ridge_solution(design[known], x[known])
        if not known.all():  # the other rows take the nearest of the codes
            codes = np.unique(design[known], axis=0)
            means = codes @ coefficients
            design[~known] = codes[(x[~known] @ means.T - (means**2).sum(1) / 2).argmax(1)]

        squares = ((x - design @ coefficients) ** 2).sum(0)
        counts = rows * (np.arange(len(squares)) < len(squares) - problem.data.spare)
        one_chain = _fitted(
            problem,
            problem.data.pad(design[:, :-1].T > 0),
            coefficients[:-1].astype(np.float32),
            coefficients[-1].astype(np.float32),
            np.stack([counts, squares]).astype(np.float32),
        )
        return jax.tree.map(lambda array: np.asarray(array)[0], one_chain)


@compiled()
def _fitted(problem: Problem, z: Array, features: Any, offset: Any, statistics: Any) -> State:
    """A state with the given Z, features and offset, and hyperparameters estimated to suit them.

    Every array of the result has a leading axis of one chain.

    Args:
        z: (features, padded rows), which rows have each feature.
        features: (features, pixels), the features' values.
        offset: (pixels,), what is added to every row.
        statistics: (2, pixels), each pixel's number of cells and sum of squared residuals.
    """
    params = problem.likelihood.estimate(statistics, features, z.any(1))
    state = empty_state(problem, len(z))
    state = state._replace(features=features, offset=offset, z=z, params=params)
    return resized(problem, jax.tree.map(lambda array: array[None], state), len(z))
