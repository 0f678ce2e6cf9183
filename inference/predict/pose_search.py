"""The likely ways to pose a feature in a few training rows, whichever one a draw happens to have.

Three squares may be a small feature that grows, or a large one that shrinks. If one account is a
little worse, no chain visits it. Yet it may be the only one under which a new row makes sense.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.gains import sums_of

if TYPE_CHECKING:
    from jaxtyping import Bool, Int


class Arrangements(NamedTuple):
    """Some arrangements of one feature, each of which gives every training row a transformation.

    Attributes:
        r: the transformations.
        sums: the likelihood's gains, summed onto the feature's values under each arrangement.
        counts: False for those that must be left out of a sum, such as repeats.
    """

    r: Int[Array, "arrangements rows"]
    sums: Pairs
    counts: Bool[Array, " arrangements"]


def likely_arrangements(
    problem: Problem, params: Params, gains: Pairs, z: Array, r: Array, beam: int
) -> Arrangements:
    """Find likely poses for the rows that have a feature, by beam searches. Positions are held.

    The searches do not look at the present poses. So it is exact to sum over all that they find if
    that includes the present poses, and otherwise to keep those. The result is one or the other.

    In an anchored model there is a search for each row that may show the feature in its own pose.
    Otherwise there is one for each pose of the first row. A single search would keep only the poses
    that enlarge the feature most, as those have the fewest values to explain.

    Args:
        problem: the model, with the training rows as its one tile.
        params: the likelihood's hyperparameters.
        gains: the likelihood's gains at the rows' activation without the feature.
        z, r: which rows have the feature, and under which transformation.
        beam: how many arrangements each search keeps.
    """
    r_prior = problem.placement.r_prior
    rows, poses = jnp.arange(len(z), dtype=jnp.int32), jnp.arange(r_prior.n_poses, dtype=jnp.int32)
    transforms = poses * r_prior.n_positions + (r % r_prior.n_positions)[:, None]
    log_priors = r_prior.log_prob(jnp.arange(r_prior.n_types), transforms[..., None])

    def sums_in(row: Array, transform: Array) -> Pairs:
        own = tuple(gain[row.clip(max=len(gain) - 1)][None] for gain in gains)
        return sums_of(problem, own, jnp.ones(1, bool), transform[None])

    by_pose = jax.vmap(jax.vmap(sums_in, (None, 0)))(rows, transforms)  # (rows, poses, values)
    users = jnp.argsort(~z, stable=True).astype(jnp.int32)

    def search(first_row: Array, first_pose: Array) -> Arrangements:
        def extend(i: Array, carry: tuple[Array, Pairs, Array]) -> tuple[Array, Pairs, Array]:
            chosen, sums, by_type = carry
            row = jnp.where(users[i] >= first_row, users[i + 1], users[i])  # all but the first
            extended = tuple(a[:, None] + b[row] for a, b in zip(sums, by_pose, strict=True))
            by_type = by_type[:, None] + log_priors[row]
            evidence = problem.likelihood.evidence(params, extended).sum(-1)
            best = lax.top_k((jax.nn.logsumexp(by_type, -1) + evidence).ravel(), beam)[1]
            kept = jnp.divmod(best, r_prior.n_poses)
            chosen = chosen[kept[0]].at[:, row].set(transforms[row, kept[1]])
            return chosen, tuple(a[kept] for a in extended), by_type[kept]

        # The beam starts with one arrangement, and its other places are impossible.
        possible = z[first_row] & (jnp.arange(beam) == 0)
        start = (
            jnp.tile(r.at[first_row].set(transforms[first_row, first_pose]), (beam, 1)),
            tuple(jnp.tile(a[first_row, first_pose], (beam, 1)) for a in by_pose),
            jnp.where(
                possible[:, None], r_prior.types + log_priors[first_row, first_pose], -jnp.inf
            ),
        )
        chosen, sums, by_type = lax.fori_loop(0, z.sum(dtype=jnp.int32) - 1, extend, start)
        return Arrangements(chosen, sums, by_type.max(-1) > -jnp.inf)

    if r_prior.identity is None:
        searches = jax.vmap(search, (None, 0))(users[0], poses)
    else:
        searches = jax.vmap(search, (0, None))(rows, jnp.argmax(r_prior.identity))
    found = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), searches)

    is_same = (found.r[:, None] == found.r).all(-1) & found.counts
    is_present = (found.r == r).all(-1) & found.counts
    counts = found.counts & ~jnp.tril(is_same, -1).any(1) & is_present.any()
    present = Arrangements(r, sums_of(problem, gains, z, r), ~is_present.any())
    return jax.tree.map(
        lambda one, rest: jnp.concatenate([one[None], rest]), present, found._replace(counts=counts)
    )
