"""The kernels of opaque features, against enumeration of masks, places and depths."""

import pytest

import ibpzoo as ibp
from tests import occluded
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings(
    "ignore:The truncation binds", "ignore:The model does not fit"
)


@pytest.mark.parametrize("name", cases(occluded.CASES, *[*occluded.CASES][1:]))
def test_draws_match_enumeration(name):
    case = occluded.CASES[name]
    fit = ibp.fit(case.model, case.X, warmup=0, draws=3100, chains=32, seed=0)
    occluded.assert_exact(case, {name: a.values[:, 100:] for name, a in fit.posterior.items()})
