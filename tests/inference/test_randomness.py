import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from ibpzoo.inference.randomness import key_for, logistic, pick_among_many, uniform
from ibpzoo.inference.slice import slice_step

KEY = key_for(np.array([1, 2], np.uint32), 0, 0)


def test_an_all_but_impossible_event_never_happens_in_32_million_tries():
    lowest = jax.jit(lambda key: logistic(key, (32, 10**6)).min())(KEY)
    assert -20 < lowest < -14


def test_options_are_picked_by_their_weights_and_never_with_none():
    weights = np.array([0, 3, 0, 0, 0, 0, 1, 2, 0, 4, 0, 0, 0], "f4")  # a prime number of them
    u = np.r_[2.0**-24, 1 - 2.0**-24, uniform(KEY, (50_000,))].astype("f4")
    picks, sums = jax.jit(pick_among_many)(u, np.tile(weights, (len(u), 1)))
    counts = np.bincount(picks, minlength=13)
    assert not counts[weights == 0].any()
    np.testing.assert_allclose(counts / len(u), weights / 10, atol=0.008)
    np.testing.assert_array_equal(sums, 10)


def test_slice_steps_reach_a_closed_form_from_one_point():
    @jax.jit
    def step(key, x):
        half = jnp.full_like(x, 3)
        return x + slice_step(key, lambda s: 2 * jnp.log1p(s / x) - s, -half, half, slide=True)

    x = jnp.ones(5000)
    for key in jax.random.split(KEY, 60):
        x = step(key, x)
    assert scipy.stats.kstest(x, scipy.stats.gamma(3).cdf).pvalue > 0.001


def test_a_slice_that_is_nowhere_ends_and_stays_put():
    ones = jnp.ones(3)
    assert not slice_step(KEY, lambda s: s * jnp.nan, -ones, ones).any()
