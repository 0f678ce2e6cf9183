"""The kernels of opaque features, against enumeration of masks, places and depths."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.inference.occlusion import masks, steps
from ibpzoo.inference.occurrences.lists import Occurrences, holding
from ibpzoo.inference.occurrences.rates import Rate
from ibpzoo.inference.occurrences.rows import blank as blank_state
from ibpzoo.inference.occurrences.scans import plan_of
from ibpzoo.models.likelihoods.likelihood import Units
from tests import enumeration as exact
from tests import occluded
from tests.densities import assert_density
from tests.listed import CLIP, clipped
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings(
    "ignore:The truncation binds", "ignore:The model does not fit"
)


@pytest.mark.parametrize("name", cases(occluded.CASES, *[*occluded.CASES][1:]))
def test_draws_match_enumeration(name):
    case = occluded.CASES[name]
    fit = ibp.fit(case.model, case.X, warmup=0, draws=3100, chains=32, seed=0)
    occluded.assert_exact(case, {name: a.values[:, 100:] for name, a in fit.posterior.items()})
    assert_density(fit, case.X)


def held(X, features, lines):
    """A problem with repeats in the data's own units, and a state with these occurrences."""
    model = ibp.TransformedIBP(ibp.Opaque(0.5, False), CLIP, (1, 3), repeats=True)
    problem = engine_for(model.resolved(None, X.shape)).problem(
        X[None], Units(np.zeros(X.size), np.ones(1))
    )
    problem = jax.tree.map(lambda a: a if isinstance(a, int) else jnp.asarray(a), problem)
    state = (
        blank_state(problem, len(features))
        ._replace(
            features=jnp.float32(features).reshape(len(features), -1),
            params={"noise": jnp.float32(0.5)},
        )
        .having(Rate(jnp.float32(0.2)))
    )
    owners, r, depths = np.pad(np.reshape(lines, (-1, 3)), [(0, 16 - len(lines)), (0, 0)]).T[
        ..., None
    ]
    every = Occurrences(jnp.int32(owners), jnp.int32(r), None, jnp.float32(depths))
    return problem, holding(problem.placement, state, every)


def walked(step, state, draws):
    """The states of 32 chains that take only this step."""

    def chain(seed):
        def one(state, i):
            return (step(key_for(seed, 0, i), state),) * 2

        return jax.tree.map(lambda a: a[50:], lax.scan(one, state, jnp.arange(draws + 50))[1])

    return jax.device_get(
        jax.jit(lambda: lax.map(chain, jnp.arange(64, dtype="u4").reshape(32, 2)))()
    )


def test_the_mask_of_a_feature_that_overlaps_itself_matches_enumeration():
    X, places, matrices = np.array([[1.5, 1.4, 1.6, 1.5, 1.3]]), [1, 3, 2], clipped((1, 5), (1, 3))
    lines = [(1, r, (1 + i) / 4) for i, r in enumerate(places)]
    problem, state = held(X, np.zeros((1, 3, 2)), lines)
    drawn = walked(
        lambda key, s: s._replace(features=masks.refitted(key, problem, s, 0)), state, 3000
    )
    weights = []
    for mask in (every := np.array([*np.ndindex(2, 2, 2)])):
        shows = np.zeros((5, 3))
        for reads in matrices[places[::-1]] * mask:
            shows = np.where(reads.any(1, keepdims=True), reads, shows)
        weights.append(stats.multivariate_normal.pdf(X[0], cov=9 * shows @ shows.T + np.eye(5) / 4))
    found = (drawn.features[:, :, :, 1::2] == every).all(-1)
    exact.assert_mean(found, np.divide(weights, sum(weights)))


def test_the_places_and_order_of_known_features_match_enumeration():
    X, matrices = np.array([[1.0, 0.7, -0.9]]), clipped((1, 3), (1, 3))
    features = np.array([[[1, 1], [1, 1], [0, 0]], [[-1, 1], [-1, 1], [0.5, 1]]])
    problem, state = held(X, features, [])
    plan = plan_of(jnp.ones(2, bool))
    drawn = walked(lambda key, s: steps.redrawn(key, problem, s, plan), state, 4000)
    chances = np.zeros((7, 7))  # of the nearest two occurrences, where 6 is none
    for own in (a for n in range(7) for a in itertools.permutations(range(6), n)):
        made = np.zeros(3)
        for look, mask in ((matrices[i % 3] @ features[i // 3]).T for i in own[::-1]):
            made = np.where(mask, look, made)
        weight = (0.2 / np.e) ** len(own) / math.factorial(len(own))
        chances[(*own, 6, 6)[:2]] += weight * stats.norm.pdf(X, made, 0.5).prod()
    owners, r, depths = (a[..., 0] for a in Occurrences.of(drawn) if a is not None)
    order = np.where(owners, depths, 2).argsort(-1)[..., :2]
    nearest = np.take_along_axis(np.where(owners, 3 * owners - 3 + r, 6), order, -1) @ [7, 1]
    exact.assert_mean(nearest[..., None] == np.arange(49), chances.ravel() / chances.sum())
