"""Our batched Cholesky factors and solves, against NumPy's."""

import jax
import numpy as np

from ibpzoo.inference.numerics.triangular import cholesky, solved


def test_a_factor_and_its_two_solves_are_numpys():
    rng = np.random.default_rng(0)
    halves = rng.normal(size=(4, 5, 9)).astype("f4")
    matrices = halves @ halves.swapaxes(1, 2)
    values = rng.normal(size=(4, 5)).astype("f4")

    @jax.jit
    def factor_and_solve(matrices, values):
        root = cholesky(matrices)
        return root, solved(root, solved(root, values), transposed=True)

    root, solution = factor_and_solve(matrices, values)
    np.testing.assert_allclose(root, np.linalg.cholesky(matrices), atol=1e-5)
    np.testing.assert_allclose(solution, np.linalg.solve(matrices, values[..., None])[..., 0], 1e-3)
