import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from scipy.special import ndtri

from ibpzoo.inference.numerics.randomness import (
    key_for,
    logistic,
    normal_at,
    pick_among_many,
    split,
    uniform,
)
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key, output

KEY = key_for(np.array([1, 2], np.uint32), 0, 0)


def splitmix(state, count):
    """The published algorithm, a step at a time, in Python's own integers."""
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_the_generator_is_splitmix64_alone_and_in_a_batch():
    assert next(splitmix(0, 1)) == 0xE220A8397B1DCDAF
    states, index = [0, 1234567, 2**64 - 3], np.arange(50)
    keys = Key(*np.array([divmod(state, 2**32) for state in states], np.uint32).T)
    for found in (
        jax.vmap(output, (0, None))(keys, index),
        output(Key(*np.c_[keys].T[..., None]), index),
    ):
        words = np.uint64(found.high) << np.uint64(32) | np.uint64(found.low)
        assert words.tolist() == [list(splitmix(state, 50)) for state in states]


def test_neighbouring_keys_give_independent_uniforms():
    def draws(step):
        key = key_for(np.zeros(2, np.uint32), 0, step)
        return jnp.concatenate([uniform(own, (4,)) for own in (key, *split(key, 3))])

    u = np.asarray(jax.jit(jax.vmap(draws))(np.arange(100_001)), float)
    assert scipy.stats.kstest(u.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(np.hstack([u[1:], u[:-1]]).T) - np.eye(32)).max() < 4.5 / 100_000**0.5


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
    for key in split(KEY, 60):
        x = step(key, x)
    assert scipy.stats.kstest(x, scipy.stats.gamma(3).cdf).pvalue > 0.001


def test_a_slice_that_is_nowhere_ends_and_stays_put():
    ones = jnp.ones(3)
    assert not slice_step(KEY, lambda s: s * jnp.nan, -ones, ones).any()


def test_normals_are_the_quantiles_of_their_uniforms_to_the_furthest_that_can_be_drawn():
    u = (np.r_[0:50, 50 : 2**23 - 50 : 997, 2**23 - 50 : 2**23] + 0.5) * 2.0**-23
    np.testing.assert_allclose(jax.jit(normal_at)(np.float32(u)), ndtri(u), atol=3e-6)
