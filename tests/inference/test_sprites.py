import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.states import empty_state
from ibpzoo.inference.kernels.convolutional import scan_convolutional
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.numerics.randomness import key_for


@pytest.mark.parametrize("axes", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_the_fast_scan_makes_the_plain_scans_choices(axes, tile_rows):
    tile_rows(16)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(31, 7, 11, 2))
    model = ibp.TransformedIBP(transforms=ibp.Translations(axes), feature_shape=(2, 4))
    model = model.resolved(X, X.shape[1:])
    problem = engine_for(model).problem(X, model.units(X))
    assert engine_for(model).sweep(problem).scan is scan_convolutional
    state = empty_state(problem, 5)
    state = state._replace(
        features=jnp.asarray(0.6 * rng.normal(size=state.features.shape), "f4"),
        offset=jnp.asarray(0.3 * rng.normal(size=state.offset.shape), "f4"),
        log_sticks=jnp.full(5, -1.2),
        z=(rng.random(state.z.shape) < 0.7) & problem.data.row_mask & (np.arange(5) != 3)[:, None],
        r=jnp.asarray(rng.integers(problem.placement.n_transforms, size=state.r.shape), "i1"),
    )
    key = key_for(np.zeros(2, np.uint32), 0, 0)
    plan = Plan(jnp.array([3, 0, 4, 1, 2]), jnp.int32(4), refit=False, greedy=True)
    fast, plain = jax.jit(
        lambda: [scan(key, problem, state, plan)[0] for scan in (scan_convolutional, scan_features)]
    )()
    assert 0.2 < plain.z.mean() < 0.9
    np.testing.assert_array_equal(fast.z, plain.z)
    np.testing.assert_array_equal(fast.r * fast.z, plain.r * plain.z)
