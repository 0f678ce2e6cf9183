import jax
import numpy as np
import pytest

import ibpzoo as ibp


@pytest.mark.parametrize("most_covers", [8, 40])
@pytest.mark.parametrize(("efficacy", "leak"), [(0.2, 0.1), (0.999, 1e-7)])
def test_a_gain_is_the_change_in_log_likelihood_from_one_more_cover(efficacy, leak, most_covers):
    terms = ibp.NoisyOr(efficacy, leak, 0.5).terms(None, None)
    params = terms.permitted(dict.fromkeys(terms._fields))
    covers, x = np.meshgrid(np.arange(most_covers + 1.0), [0.0, 1.0])

    def log_likelihood(covers):
        off = np.log1p(-leak) + covers * np.log1p(-efficacy)
        return np.where(x == 1, np.log(-np.expm1(off)), off)

    expected = log_likelihood(covers + 1) - log_likelihood(covers)
    np.testing.assert_allclose(jax.jit(terms.gains)(params, x, covers)[0], expected, atol=1e-4)
