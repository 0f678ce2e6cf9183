import itertools

import numpy as np
import pytest
import scipy.integrate
from scipy.special import gammaln, logsumexp

import ibpzoo as ibp
from ibpzoo.experiments import counting
from tests import prepared


def test_the_number_of_parts_follows_the_dirichlet_multinomial():
    choices = np.array(list(itertools.product([False, True], repeat=2)))
    base, seen = np.array([0.12, 0.56, 0.32]), np.array([0, 1, 4])

    def evidence(n):
        def given(k):
            each = gammaln(k * base + n) - gammaln(k * base)
            return np.exp(each.sum() + gammaln(k) - gammaln(k + n.sum()) - k)

        return scipy.integrate.quad(given, 0, 60)[0]

    none, one, two = (evidence(seen + more) / evidence(seen) for more in np.eye(3))
    found = counting.choice_probabilities(choices, np.array([0.8, 0.4]), np.array([2, 2, 1, 2, 2]))
    np.testing.assert_allclose(found, [none, one / 7, 6 * one / 7, two], rtol=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds")
@pytest.mark.usefixtures("unoptimised")
def test_scores_sum_to_one_and_without_either_change_are_the_fits_own(monkeypatch):
    every = np.array(list(itertools.product([False, True], repeat=4))).reshape(-1, 1, 4)
    model = ibp.TransformedIBP(ibp.NoisyOr(0.9, 0.1, 0.4), alpha=2.0, max_features=2)
    fit = ibp.fit(model, every[[3, 5, 9, 10]], warmup=0, draws=40, chains=2, seed=0)
    together, apart = (counting.score(fit, every, apart) for apart in (False, True))
    np.testing.assert_allclose([logsumexp(together), logsumexp(apart)], 0, atol=1e-9)
    assert apart[1] < together[1] - 0.01  # one pixel of ink may be two parts that coincide
    monkeypatch.setattr(counting, "CONCENTRATIONS", np.array([1e12]))
    np.testing.assert_allclose(
        counting.score(fit, every, False), prepared.over_draws(fit, every), atol=1e-4
    )
    monkeypatch.setattr(counting, "MOST_CELLS", 1)
    with pytest.raises(ValueError, match="too many"):
        counting.score(fit, every, True)
