"""``Rows``: what a fitted program's draws say of new rows, or of the training rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.inference.general.curvature import Curvature
from ibpzoo.inference.general.density import Site, Values
from ibpzoo.inference.general.new_rows import infer_rows, summed_out
from ibpzoo.inference.general.sweep import Chain
from ibpzoo.inference.numerics.randomness import chain_seeds
from ibpzoo.programs.call import Call
from ibpzoo.programs.chains import Chains
from ibpzoo.programs.lifted import Lifted
from ibpzoo.programs.outline import Outline
from ibpzoo.programs.program import Program
from ibpzoo.programs.search import curvature_for
from ibpzoo.programs.terms import hidden_cells, innermost
from ibpzoo.system.errors import InputError

WARMING, FIRST_SWEEPS, LATER_SWEEPS = 12, 24, 3
"""New rows' sweeps under one posterior draw: those that anneal, all before the first sample, and
those between two samples."""

MOST_PICKS = 64
"""New rows are explained under at most this many posterior draws, several times in each."""


class Explanation(NamedTuple):
    """The rows' latent sites under the posterior draw ``pick``.

    Attributes:
        held: the sites that the draw fixes, constrained.
        z: (features, rows), in the draw's own order.
        values: the sites that were sampled for these rows, unconstrained.
    """

    pick: Pick
    held: Values
    z: np.ndarray
    breaks: np.ndarray
    values: Values


class Outputs(NamedTuple):
    """One run of a program under an explanation.

    Attributes:
        values: each site that has a row axis, but for the observed ones.
        replicates: each observed site with a row axis, drawn again.
        means: its expected value, or where its distribution gives none, another draw.
        observed, hidden: its data, and which of those cells are missing or masked.
    """

    values: Values
    replicates: Values
    means: Values
    observed: Values
    hidden: Values


class Rows:
    """Some rows under a fit.

    Args:
        outline, chains: the fit.
        program: the program on these rows. For new ones, it holds the shared sites.
    """

    def __init__(self, outline: Outline, chains: Chains, program: Program) -> None:
        self.program = program
        self._outline = outline
        self.chains = chains
        self._draws = chains.kept.sites
        self._is_training = program.is_whole
        known = outline.sites | outline.observed
        self.sites: dict[str, Site] = {
            name: known.get(name, site)._replace(shape=site.shape)
            for name, site in program.structure.sites.items()
            if known.get(name, site).row_axis is not None
        }
        """The sites that have a row axis."""

    @classmethod
    def new(cls, outline: Outline, chains: Chains, call: Call) -> Rows:
        """The new rows that a call of the fitted function is given."""
        held = {name: chains.kept.sites[name][0, 0] for name in outline.shared}
        return cls(outline, chains, Program(call, held, outline.sites, chains.states.tied.any()))

    def explanations(self, count: int) -> Iterator[Explanation]:
        """Yield ``count`` samples of the rows' latent sites, each with its posterior draw."""
        picks = self.chains.picks(count if self._is_training else min(count, MOST_PICKS))
        seeds = iter(chain_seeds(self.chains.seed + 1, count))
        for i, pick in enumerate(picks):
            samples = len(range(i, count, len(picks)))
            if self._is_training:
                yield from [self.stored(pick)] * samples
                continue
            held = {name: self._draws[name][pick] for name in self._outline.shared}
            fixed = self.program.target, self.program.arrays(held)
            chain, lengths = self._first(pick), (FIRST_SWEEPS, WARMING)
            for _ in range(samples):
                chain = infer_rows(*fixed, chain, self._in_use(pick), next(seeds), *lengths)
                lengths = LATER_SWEEPS, 0
                yield Explanation(pick, held, *jax.device_get(chain[:3]))

    def stored(self, pick: Pick) -> Explanation:
        """The training rows' latent sites, as one posterior draw has them."""
        outline = self._outline
        held = {name: self._draws[name][pick] for name in outline.latent}
        z = self._draws[outline.presence][pick].T.astype(bool)
        return Explanation(pick, held, z, self._draws[outline.breaks][pick], {})

    def outputs(self, explanations: Iterator[Explanation]) -> Iterator[tuple[Pick, Outputs]]:
        """Run the program under each explanation, drawing whatever was left unobserved."""
        run = None
        for i, (pick, *state) in enumerate(explanations):
            words = np.random.SeedSequence([self.chains.seed, i]).generate_state(2)
            run = run or Lifted(self._outputs, words, *state)
            yield pick, run(words, *state)

    def log_probabilities(self, explanations: Iterator[Explanation]) -> np.ndarray:
        """(explanations, rows): each row's log probability, with its z summed out.

        Any other latent site of the rows is held at the explanation's value.
        """
        program = self._with_all_held
        target = program.target
        apart = [name for name in target.observed if name in self.sites and name not in target.on_z]
        results = []
        for pick, held, z, breaks, _ in explanations:
            arrays = program.arrays(held)
            total = np.asarray(
                summed_out(target, arrays, z, breaks, self._in_use(pick)), np.float64
            )
            terms = program.at(z, breaks, {}, held).terms if apart else {}
            for name in apart:
                by_row = np.moveaxis(terms[name], self.sites[name].row_axis or 0, 0)
                total = total + by_row.reshape(len(total), -1).sum(1)
            results.append(total)
        return np.stack(results)

    @functools.cached_property
    def _with_all_held(self) -> Program:
        """The program with nothing to sample but Z. Rows that are tied are refused."""
        program, structure = self.program, self.program.structure
        target = program.target
        tied = [
            name for name in target.on_z if name not in target.row_axes or name in target.latent
        ]
        tied += [
            name
            for name in structure.observed
            if name in self.sites
            and len(np.shape(program.example.terms[name])) <= (self.sites[name].row_axis or 0)
        ]
        if self.chains.states.tied.any():
            tied += target.on_z
        if tied:
            raise InputError(
                f"The site {tied[0]!r} ties rows together, or is a latent site that depends on Z, "
                "so a row has no probability of its own. Hide some cells, and judge impute by them."
            )
        if not self._is_training:
            if target.latent:
                raise InputError(
                    f"The rows' site {next(iter(target.latent))!r} is continuous, and score cannot "
                    "sum it out. Judge predict on some hidden values instead."
                )
            return program
        return Program(program.call, self.stored(Pick(0, 0)).held, self._outline.sites)

    def _in_use(self, pick: Pick) -> np.ndarray:
        """Which features some training row has in a draw."""
        return self._draws[self._outline.presence][pick].any(0)

    def _first(self, pick: Pick) -> Chain:
        """The state from which new rows start under a draw: with no features, at their priors."""
        program, states = self.program, self.chains.states
        curvature = curvature_for(program, program.scales)
        for means, trained in zip(curvature, states.curvature, strict=True):
            for name in means.keys() & trained.keys():
                axes = program.target.latent[name].feature_axes
                usual = trained[name][pick.chain].mean(axes, keepdims=True)
                means[name] = np.broadcast_to(usual, means[name].shape)
        z = np.zeros((program.size, program.rows), bool)
        breaks = self._draws[self._outline.breaks][pick]
        return Chain(
            z, breaks, program.centres, Curvature(*curvature), states.step_size[pick.chain]
        )

    def _outputs(
        self, words: Array, held: Values, z: Array, breaks: Array, values: Values
    ) -> Outputs:
        """Run the program inside a JAX trace, with the random key that the raw ``words`` make."""
        trace_key, key = jax.random.split(jax.random.wrap_key_data(words, impl="threefry2x32"))
        trace = self.program.trace_at(held, z, breaks, values, trace_key)
        found = Outputs({}, {}, {}, {}, {})
        for i, name in enumerate(self.sites):
            site = trace[name]
            if name not in self.program.structure.observed:
                found.values[name] = jnp.asarray(site["value"])
            elif not isinstance(innermost(site["fn"]), dist.Unit):
                shape = self.sites[name].shape
                batch = shape[: len(shape) - site["fn"].event_dim]
                cells = site["fn"].expand(jnp.broadcast_shapes(batch, site["fn"].batch_shape))
                with contextlib.suppress(NotImplementedError):  # a density alone predicts nothing
                    pair = cells.sample(jax.random.fold_in(key, i), (2,))
                    found.replicates[name], found.means[name] = pair[0], _mean(cells, pair[1])
                    found.observed[name] = jnp.asarray(site["value"], float)
                    found.hidden[name] = hidden_cells(site)
        return found


def _mean(cells: Any, replicate: Array) -> Array:
    """A distribution's mean where it has one, and elsewhere a draw from it."""
    try:
        mean = jnp.broadcast_to(cells.mean, replicate.shape)
    except NotImplementedError:
        return replicate.astype(float)
    return jnp.where(jnp.isfinite(mean), mean, replicate).astype(float)
