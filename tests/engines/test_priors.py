"""Every scan takes its odds from the problem's prior, which may differ from row to row."""

import jax.numpy as jnp
import numpy as np
import pytest

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.data.listing import with_inputs
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.states import empty_state
from ibpzoo.inference.kernels.sticks import StickPrior
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.inference.runtime.programs import compiled

RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(12, 16))
BINARY = 1.0 * (REAL > 0)
HAS_FEATURES = np.arange(12) % 3 == 0

CASES = {
    "scan_gram": (ibp.IBP(ibp.LinearGaussian()), REAL),
    "scan_features": (ibp.IBP(ibp.Poisson()), BINARY),
    "scan_gaps": (ibp.IBP(ibp.LinearGaussian()), np.where(REAL > 1, np.nan, REAL)),
    "scan_known": (ibp.IBP(ibp.LinearGaussian()), np.where(np.eye(12, 16), REAL, np.nan)),
    "scan_covers": (ibp.IBP(ibp.NoisyOr()), BINARY),
    "scan_ones": (ibp.IBP(ibp.NoisyOr()), 1.0 * (REAL > 1.2)),
    "scan_amplitudes": (ibp.IBP(ibp.LinearGaussian(), amplitudes="positive"), REAL),
    "scan_correlated": (ibp.IBP(ibp.LinearGaussian(), amplitudes="signed"), REAL),
    "scan_convolutional": (ibp.TransformedIBP(ibp.LinearGaussian(), feature_shape=3), REAL),
}


class Dictated(StickPrior):
    """Each row's input is its log odds of having any feature."""

    def log_odds(self, shared, k, rows):
        return jnp.zeros_like(shared.log_sticks[k])[..., None] + rows.inputs["odds"][:, 0]


@compiled("scan")
def scanned(scan, problem):
    state = empty_state(problem, 2)._replace(log_sticks=jnp.array([-1.0, -2.0]))
    key = key_for(np.zeros(2, np.uint32), 0, 0)
    return scan(key, problem.completed(state), state, Plan(jnp.arange(2), jnp.int32(2)))[0].z


@pytest.mark.usefixtures("unoptimised", "own_programs")
@pytest.mark.parametrize("name", CASES)
def test_a_scan_gives_features_to_the_rows_that_the_prior_says(name, monkeypatch):
    monkeypatch.setattr("ibpzoo.engines.binary.FEW_CELLS", 0)
    monkeypatch.setattr("ibpzoo.inference.placements.shifts.SPARSE", 1)
    model, X = CASES[name]
    model = model.resolved(X, X.shape[1:])
    engine = engine_for(model)
    problem = engine.problem(X, model.units(X))
    odds = np.where(HAS_FEATURES, 1e3, -1e3)[:, None]
    problem = problem._replace(
        data=with_inputs(problem.data, {"odds": odds}), prior=Dictated(*problem.prior)
    )
    scan = engine.sweep(problem).scan
    assert scan.__name__ == name
    np.testing.assert_array_equal(scanned(scan, problem)[:, :12], [HAS_FEATURES] * 2)
