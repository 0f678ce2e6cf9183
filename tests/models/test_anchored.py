import dataclasses

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive

import ibpzoo as ibp
from tests import enumeration as exact
from tests import tiny


def test_draws_from_the_prior_match_enumeration():
    case = tiny.ANCHORED["anchored types"]
    truth = case._replace(X=np.nan * case.X).posterior()
    draws = Predictive(case.model, num_samples=64 * 500)(jax.random.key(0), shape=case.X.shape)
    Z, R, types = (
        np.reshape(draws[n], (64, 500, *draws[n].shape[1:])) for n in ("Z", "R", "types")
    )
    placement = case.model.placement((4,))
    table = np.asarray(placement.sources(jax.numpy.arange(placement.n_transforms)))
    same = ((case.matrices.argmax(-1) + ~case.matrices.any(-1) * 2)[:, None] == table).all(-1)
    exact.assert_mean(Z[..., None] * same.T[R], truth.transforms)
    exact.assert_mean(types[..., None] == np.arange(3), np.array([0.2, 0.3, 0.5]))
    free = tiny.CASES["three types of noisy-or"]._replace(X=np.nan * case.X).posterior()
    np.testing.assert_allclose(truth.z, free.z)
    assert np.abs(truth.transforms - free.transforms).max() > 0.02


@pytest.mark.slow
def test_simulated_features_in_use_are_seen_in_their_own_pose():
    turns = ibp.Rotations([90, 180, 360, 270])
    model = ibp.TransformedIBP(ibp.NoisyOr(), turns, alpha=8.0, anchored=True)
    data = ibp.simulate(model, 3, (2, 2), seed=0)
    used = data["Z"].any("row")
    assert used.sum() > 5
    assert (data["Z"] & (data["R"] == 2)).any("row").equals(used)


@pytest.mark.parametrize(
    "poses",
    [ibp.Scalings([2, 3]), ibp.Rotations([1, 90]), ibp.Warps({"rolled": [[2, 1], [4, 3]]})],
    ids=repr,
)
def test_a_type_with_no_identity_is_refused(poses):
    types = {"plain": ibp.Warps({"same": lambda a: a}), "other": poses}
    model = ibp.TypedTransformedIBP(types=types, anchored=True)
    with pytest.raises(ValueError, match=f"{type(poses).__name__}.* has no such pose"):
        ibp.fit(model, np.eye(4).reshape(4, 2, 2))


def test_features_that_only_move_are_anchored_already():
    free = ibp.TransformedIBP()
    assert dataclasses.replace(free, anchored=True).placement((5,)) == free.placement((5,))
    with pytest.raises(TypeError, match="True or False"):
        ibp.TransformedIBP(anchored="no")
