"""Long runs of tiny rotated, scaled and typed models against their exact posteriors."""

import jax
import numpy as np
import pytest

from tests import enumeration as exact
from tests import tiny
from tests.densities import assert_density
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:.*values are 1")


CASES = tiny.CASES | {"anchored types": tiny.ANCHORED["anchored types"]}


@pytest.mark.parametrize("name", cases(CASES, *list(tiny.CASES)[1:]))
def test_a_long_run_matches_enumeration(name, tile_rows):
    tile_rows(2)
    case = CASES[name]
    truth = case.posterior()

    fit = tiny.fit(case, 2600)
    draws = {name: a.values[:, 100:] for name, a in fit.posterior.items()}
    Z, features = draws["Z"], draws["features"].reshape(*draws["breaks"].shape, -1)
    placement = fit.model.placement(case.X.shape[1:])
    table = np.asarray(placement.sources(jax.numpy.arange(placement.n_transforms)))
    padded = np.pad(features, [(0, 0)] * 3 + [(0, 1)])[:, :, None]
    placed = Z[..., None] * np.take_along_axis(padded, table[draws["R"]], -1)
    offset = draws["offset"][:, :, None] if "offset" in draws else 0

    exact.assert_mean(placed.sum(-2) + offset, truth.activation)
    seen = np.bincount(exact.number(Z).ravel(), minlength=len(truth.z)) / Z[..., 0, 0].size
    assert np.abs(seen - truth.z).sum() / 2 < 0.015
    # Which pose a row takes is what the move that re-poses a feature changes.
    same = (case.matrices.argmax(-1) + ~case.matrices.any(-1) * features.shape[-1])[
        :, None
    ] == table
    exact.assert_mean(Z[..., None] & same.all(-1).T[draws["R"]], truth.transforms)
    if "types" in draws:
        exact.assert_mean(draws["types"][..., None] == np.arange(3), truth.types)
    assert_density(fit, case.X)
