"""What the engines of the two supervised models share: the triplets, and a start from a code.

With fixed weights, every chain starts from the same code, as countless codes serve equally well,
and chains that each chose their own could be neither compared nor averaged. With learned weights
the length is inferred, so each chain searches for its own start, and has births and deaths.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import math
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.data.observations import Axes
from ibpzoo.engines.base import BaseEngine
from ibpzoo.engines.interpreters.fixed import FixedFeatures
from ibpzoo.engines.memory import usual_memory
from ibpzoo.engines.sites import PlainSites
from ibpzoo.hashing.bits import BitFindings
from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.hashing.verdict import CodeVerdict
from ibpzoo.inference.core.align import empty_means
from ibpzoo.inference.data.padding import rounded, widened
from ibpzoo.inference.data.tiling import has_missing
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.triplets import log_probability
from ibpzoo.inference.supervised.blocks import blocks_of
from ibpzoo.inference.supervised.codes import MANY
from ibpzoo.inference.supervised.preferences import BitWeights, Preferences
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervision.codebook import MOST_ROWS, choose_code, quantised
from ibpzoo.models.supervision.labels import Supervision, supervision_of, with_neighbourhoods
from ibpzoo.models.supervision.shortest import Evidence, groups_of, shortest_code
from ibpzoo.sampler.engine import Effort, Load, Request
from ibpzoo.sampler.footprint import affordable
from ibpzoo.sampler.run import LADDER, Run, Sampled, Setup, Sweeping
from ibpzoo.system.errors import InputError

BASE_SHARE = 0.01
"""If the length is inferred, base bits start with this share of a new bit's weight."""


class CodeSites(PlainSites):
    """A map to NumPyro sites that adds ``bit_weights``, if a hash code's weights are learned."""

    model: Supervised

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        if isinstance(self.model.weights, float):
            return {}
        weights = shared.of(BitWeights).weights
        base = weights[..., : -shared.size]
        new = weights[..., -shared.size :]
        return {"bit_weights": xp.concatenate([base, new[order]], -1)}


class CodeBits(FixedFeatures):
    """The ``Interpreter`` of a hash code, whose bits never change places."""

    def splits(self, found: Relabelled) -> list[list[int]]:
        return []

    @functools.cached_property
    def _drawn_features(self) -> np.ndarray:
        features = cast(Supervised, self.run.model).features_of(self.run.draws.kept())
        return features.reshape(*features.shape[:3], -1)


@dataclasses.dataclass(frozen=True)
class NoSearch(Search[tuple[()]]):
    """A warm-up search that changes nothing, and says at once that it has finished."""

    def fresh(self, size: int) -> tuple[()]:
        return ()

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: tuple[()], steps: Steps
    ) -> tuple[State, tuple[()], Array]:
        return state, progress, jnp.bool_(True)


class CodeEngine(BaseEngine):
    """An engine whose Z is a hash code. The model's ``max_features`` is its budget of bits."""

    model: Supervised
    variables = (BitWeights,)
    sites_type: ClassVar[type[PlainSites]] = CodeSites
    code_type: ClassVar[type[HashCode]] = HashCode
    borrows_data = False
    burn_in_share = 1 / 4  # it starts further from its typical draws than a search would
    draw_share = 1 / 4  # a hash code is passed around, and needs few draws

    @abc.abstractmethod
    def started(self, problem: Problem, z: np.ndarray, known: np.ndarray, steps: int) -> State:
        """One chain's first state, with its other variables fitted to a given hash code.

        Args:
            z: (bits, rows), the code to start from.
            known: (rows,), which rows' codes are known. The engine chooses the others' codes.
            steps: how many steps of gradient ascent it may take.
        """

    @abc.abstractmethod
    def evidence(self, problem: Problem, groups: np.ndarray, rows: np.ndarray) -> Evidence:
        """Roughly what X says of any code for groups of rows, for the search.

        ``groups`` has each row's group, and ``rows`` the positions of those to judge by.
        """

    def check_processes(self) -> None:
        raise InputError(
            "Triplets tie rows together, so they cannot be sharded among processes. Give all the "
            "rows to one, with shard=True."
        )

    @property
    def truncations(self) -> tuple[int, ...]:
        return LADDER[-1:]

    def memory(self, load: Load) -> dict[str, float]:
        uses = usual_memory(
            self.model, load, self.uses_gram(load.missing), self.holds_activation(load)
        )
        if load.stored is None:  # dense copies, in several precisions
            uses["data"] += math.prod(load.shape) * (16.0 - load.missing)
        return uses

    def holds_activation(self, load: Load) -> bool:
        """Whether the memory estimate for a fit of size ``load`` counts every row's activation.

        It matters only for a scan that does not work from Gram matrices.
        """
        return True

    def prepare(self, request: Request) -> Setup:
        """Resolve the model from a request to fit, check its labels, and draw triplets from them.

        It refuses a fit that the memory would not hold.
        """
        model = self.model
        seed = request.seed
        values = model.screened(request.values)
        drawn_triplets = (
            len(values) * model.triplets_per_row if request.supervision["triplets"] is None else 0
        )
        triplets = round(drawn_triplets / (1 - (model.neighbourhood or 0)))
        load = Load(values.shape, has_missing(values), request.chains, request.draws or 100)
        affordable(self, load._replace(triplets=triplets), request.mesh)

        supervision = supervision_of(
            len(values), **request.supervision, per_row=model.triplets_per_row, seed=seed
        )
        model = model.prepared(values, supervision)
        if model.neighbourhood:
            points = model.points(values)
            supervision = with_neighbourhoods(supervision, points, model.neighbourhood, seed)
        units = model.units(values)
        return Setup(model, type(self), request.axes, units, seed, supervision=supervision)

    def supervised(self, problem: Problem, supervision: Supervision | None) -> Problem:
        supervision = cast(Supervision, supervision)
        data = problem.data
        count = len(supervision.triplets)
        arrays: Any = (
            widened(supervision.triplets.T, rounded(count * data.padded / data.n, 5) - count),
            np.int32(count),
            data.pad(supervision.base.T),
            blocks_of(supervision.triplets, supervision.sets, data.padded),
            np.float32(self.model.slip),
            np.float32(self.model.strength),
        )
        groups = data.pad(groups_of(supervision) + 1) - 1 if self.model.infers_length else None
        fields: Any = *jax.device_put(arrays), hyper(self.model.weights), groups
        return problem._replace(parts=(*problem.parts, Preferences(*fields)))

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        effort = super().effort(item, problem)
        if problem.data.n >= MANY:  # it starts near its typical draws
            return effort._replace(warmup=min(effort.warmup, 120))
        return effort

    def search(self, problem: Problem) -> Search[Any]:
        return NoSearch()

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        """Choose a first hash code, and return a run whose chains start their burn-in from it.

        ``directions`` is not used, as there is no search.
        """
        model = self.model
        supervision = cast(Supervision, setup.supervision)
        unsharded = problem._replace(data=problem.data.unsharded)
        if model.infers_length:
            codes = self._shortest_codes(unsharded, supervision, setup.seed, chains)
            held_out = self._first_code(problem, supervision, setup.seed)[1]
        else:
            z, held_out = self._first_code(problem, supervision, setup.seed)
            codes = [z]
        bits = max(z.shape[1] for z in codes)
        room = LADDER[-2] if 2 * bits <= LADDER[-2] else LADDER[-1]  # for births
        size = model.max_features or (room if model.infers_length else max(bits, 2))
        steps = setup.warmup - setup.burn_in
        weights = BitWeights(self._first_weights(supervision.base.shape[1], size, bits))
        starts = [
            self.started(unsharded, widened(z, size - z.shape[1]).T, supervision.known, steps)
            for z in codes
        ]
        starts = [state.having(weights) for state in starts] * (chains // len(starts))
        states = jax.tree.map(lambda *arrays: np.stack(arrays), *starts)
        setup = setup._replace(
            model=model.strengthened(supervision, bits),
            supervision=supervision._replace(held_out=held_out, points=None),
        )
        running_means = empty_means(problem, states)
        return Sweeping(setup, states, steps, problem.data.spare, 0, True, running_means)

    def start_in_kernel(self, setup: Setup, problem: Problem, given: dict[str, Any]) -> Run | None:
        if given["triplets"] is None:
            raise InputError(
                "A supervised model needs triplets, as in mcmc.run(key, X, triplets=triplets). "
                "A fit to labels has some as fit.triplets."
            )
        self.check_reuse(problem)
        rows = problem.data.n
        supervision = supervision_of(rows, None, given["triplets"], given["base_codes"], 0, 0)
        model = self.model.weighted().replace(
            strength=self.model.strength or 1.0, neighbourhood=self.model.neighbourhood or 0.0
        )
        setup = setup._replace(model=model, supervision=supervision)
        return setup.engine.start(setup, problem, None, chains=1)

    def check_reuse(self, problem: Problem) -> None:
        """Raise ``InputError`` if a model taken from a fit cannot be sampled on these rows.

        The problem's rows may not be those that it was fitted to. By default any are accepted.
        """

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {"bit_weights": ("bit",)}

    def interpreter(self, run: Run) -> Interpreter:
        return CodeBits(run)

    def findings(self, run: Sampled) -> Findings:
        supervision = cast(Supervision, run.setup.supervision)
        if supervision.code is None:
            return BitFindings(run, self.model, supervision)
        return self.code_type(run, self.model, supervision, supervision.code)

    def verdict(self, run: Sampled, values: Any, saved: dict[str, Any] | None) -> Verdict:
        has_model_of_x = self.model.resolved_likelihood.generative
        return CodeVerdict(self.findings(run), values if has_model_of_x else None, saved)

    def _first_code(
        self, problem: Problem, supervision: Supervision, seed: int
    ) -> tuple[np.ndarray, float]:
        """Choose the hash code that every chain starts from, greedily from the triplets.

        If rows are also supervised by distance, some bits quantise the rows' positions. Each bit is
        flipped so that at most half of the known rows have it.

        Returns:
            The code as (rows, bits), and the share of held-out triplets that such a code orders
            rightly.
        """
        rng = np.random.default_rng([seed, 1])
        budget = self.model.max_features or LADDER[-1]
        near_bits = self.model.near_bits(budget) if supervision.by_distance else 0
        z, held_out = choose_code(
            problem.data.unpadded,
            supervision.given,
            supervision.groups,
            supervision.base,
            budget - near_bits,
            rng,
            whole=near_bits > 0 or self.model.neighbourhood is None,
        )
        if near_bits:
            z = np.c_[z, quantised(cast(np.ndarray, supervision.points), near_bits, rng)]
        return z ^ (z[supervision.known].mean(0) > 0.5), held_out  # sticks prefer the rarer side

    def _shortest_codes(
        self, problem: Problem, supervision: Supervision, seed: int, chains: int
    ) -> list[np.ndarray]:
        """For each chain, the (rows, bits) code that a search of its own finds likeliest."""
        model = self.model
        groups = groups_of(supervision)
        rows = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(supervision.known))
        firsts = rows[np.unique(groups[rows], return_index=True)[1]]
        evidence = self.evidence(problem, groups, np.union1d(rows[:MOST_ROWS], firsts))
        strength = model.strengthened(supervision, int(groups.max()).bit_length()).strength

        def log_likelihood(with_row: np.ndarray, against: np.ndarray) -> np.ndarray:
            return strength * log_probability(with_row, against, model.slip, np)

        budget = model.max_features or LADDER[-1]
        tables = (
            shortest_code(supervision, groups, evidence, log_likelihood, budget, rng)
            for rng in np.random.default_rng([seed, 3]).spawn(chains)
        )
        return [table[groups] for table in tables]

    def _first_weights(self, base: int, size: int, used: int) -> Any:
        """Starting weights for ``base`` old bits and ``size`` new ones, of which some are ``used``.

        A learned weight starts at its prior's mean, or at 1 if that is not finite.
        """
        weight = 1.0
        with contextlib.suppress(AttributeError, NotImplementedError):
            weight = np.nan_to_num(self.model.weights.mean, nan=1, posinf=1)  # type: ignore[union-attr]
        weights: Any = np.full(base + size, weight, np.float32)
        if self.model.infers_length and base and used:  # or the first scan would undo the search
            weights[:base] *= BASE_SHARE
        return np.broadcast_to(hyper(self.model.weights).permitted(weights), base + size)
