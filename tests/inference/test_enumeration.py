"""Long runs of tiny models against their exact posteriors."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

import ibpzoo as ibp
from tests import enumeration as exact
from tests.densities import assert_density
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:.*values are 1")

BINARY = np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 1]])
REAL = np.array([[1.9, -0.8, 0.1], [0.4, 2.1, -1.2], [1.6, -0.3, 0.5]])

# Each likelihood, as the library and as the enumeration state it.
NOISY_OR = ibp.NoisyOr(0.85, 0.1, 0.4), exact.noisy_or(0.85, 0.1, 0.4), BINARY
TEXTBOOK = ibp.LinearGaussian(0.6, 1.2, offset=False), exact.gaussian(0.6, 1.2), REAL
OFFSET = (
    ibp.LinearGaussian(0.6, 1.2, offset=dist.Normal(0.3, 0.8)),
    exact.gaussian(0.6, 1.2, 0.3, 0.8),
    REAL,
)
POISSON = (
    ibp.Poisson(0.7, dist.Gamma(3.0, 1.5)),
    exact.poisson(0.7, 3, 1.5),
    np.array([[6.0, 0, 2], [1, 5, 0], [7, 1, 3]]),
)
CUSTOM = (
    ibp.CustomLikelihood(lambda total: dist.StudentT(3.0, total, 0.5), [-1, 2], 0.6),
    exact.few_values(lambda x, total: scipy.stats.t.logpdf(x, 3, total, 0.5), [-1, 2], 0.6),
    REAL,
)

# name: likelihood, placement, learned α, a missing value, rows in a tile
CASES = {
    "noisy-or, learned alpha, gap": (NOISY_OR, "still", True, True, 2),
    "gaussian": (TEXTBOOK, "still", False, False, 3),
    "gaussian, offset, learned alpha": (OFFSET, "still", True, False, 2),
    "gaussian, offset, learned alpha, gap": (OFFSET, "still", True, True, 3),
    "speculated noisy-or, gap": (NOISY_OR, "still", False, True, 2),
    "listed noisy-or, learned alpha, gap": (NOISY_OR, "still", True, True, 2),
    "speculated gaussian, offset, gap": (OFFSET, "still", False, True, 2),
    "listed gaussian, offset, gap": (OFFSET, "still", False, True, 2),
    "framed noisy-or, learned alpha, gap": (NOISY_OR, "framed", True, True, 3),
    "framed gaussian": (TEXTBOOK, "framed", False, False, 2),
    "sparse gaussian, offset": (OFFSET, "sparse", False, False, 2),
    "wrapped gaussian, offset, learned alpha, gap": (OFFSET, "wrapped", True, True, 3),
    "poisson, learned alpha": (POISSON, "still", True, False, 2),
    "framed poisson, gap": (POISSON, "framed", False, True, 3),
    "framed custom, gap": (CUSTOM, "framed", False, True, 2),
}


IN_TURN = "wrapped gaussian, offset, learned alpha, gap"
"""On a CPU the chains of moving features take turns. The other such cases are vectorized, as on a
GPU, which for so tiny a problem is several times faster."""

SLOW = "gaussian", "gaussian, offset, learned alpha, gap", "sparse gaussian, offset", IN_TURN


@pytest.mark.parametrize("case", cases(CASES, *SLOW, "framed poisson, gap"))
def test_a_long_run_matches_enumeration(case, tile_rows, monkeypatch, request):
    (likelihood, evidence, X), placement, learned, gap, tile = CASES[case]
    tile_rows(tile)
    if placement != "still" and case != IN_TURN:
        request.getfixturevalue("as_on_a_gpu")
    if placement == "sparse":
        request.getfixturevalue("own_programs")
        monkeypatch.setattr("ibpzoo.inference.placements.shifts.SPARSE", 1)
    if case.startswith(("speculated", "listed")):  # the scans of large data
        monkeypatch.setattr("ibpzoo.engines.binary.FEW_CELLS", 0)
        for name in "FEW_ONES", "FEW_KNOWN":
            monkeypatch.setattr(f"ibpzoo.engines.binary.{name}", case.startswith("listed"))
    X = X.copy()
    if gap:
        X[1, 1] = np.nan
    alpha, known = (
        (dist.Gamma(2.0, 1.5), scipy.stats.gamma(2, scale=1 / 1.5)) if learned else (1.3,) * 2
    )
    size, frame = (2, None) if placement == "wrapped" else (3, 2)
    size = 2 if isinstance(likelihood, ibp.Poisson | ibp.CustomLikelihood) else size
    if placement == "still":
        model, matrices = ibp.IBP(likelihood, alpha=alpha, max_features=size), np.eye(3)[None]
    else:
        model = ibp.TransformedIBP(likelihood, feature_shape=frame, alpha=alpha, max_features=size)
        matrices = exact.shift_matrices(3, frame)
    truth = exact.posterior(X, size, matrices, known, evidence)

    fit = ibp.fit(model, X, warmup=0, draws=2600, chains=64, seed=0)
    draws = {name: a.values[:, 100:] for name, a in fit.posterior.items()}
    Z = draws["Z"]
    placed = matrices[draws.get("R", 0 * Z)] @ draws["features"][:, :, None, :, :, None]
    activation = (Z[..., None] * placed[..., 0]).sum(-2)
    if "offset" in draws:
        activation += draws["offset"][:, :, None]

    every = exact.every_z(3, size)
    exact.assert_mean(Z, np.tensordot(truth.z, every, 1))
    exact.assert_mean(draws["n_active"], truth.z @ every.any(1).sum(1))
    exact.assert_mean(draws["alpha"], truth.alpha)
    exact.assert_mean(activation, truth.activation)
    seen = np.bincount(exact.number(Z).ravel(), minlength=len(truth.z)) / Z[..., 0, 0].size
    assert np.abs(seen - truth.z).sum() / 2 < 0.025
    assert_density(fit, X)
