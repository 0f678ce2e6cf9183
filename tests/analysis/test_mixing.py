import numpy as np
import pytest
import scipy.signal

from ibpzoo.analysis.exporting import arviz
from ibpzoo.analysis.mixing import bulk_ess, r_hat


@pytest.mark.parametrize("memory", [-0.7, 0, 0.6, 0.99])
@pytest.mark.parametrize("shape", [(2, 8), (4, 9), (3, 101), (4, 1000)])
def test_r_hat_and_ess_are_those_of_arviz(memory, shape):
    rng = np.random.default_rng(0)
    for spread in 0, 0, 0.1, 1:
        values = scipy.signal.lfilter([1], [1, -memory], rng.standard_t(3, shape))
        values = values * np.exp(spread * rng.normal(size=(shape[0], 1))) + spread
        assert r_hat(values) == pytest.approx(
            float(arviz().rhat(values)), 0.005 if shape[1] > 99 else 0.05
        )
        assert bulk_ess(values) == pytest.approx(float(arviz().ess(values)))
