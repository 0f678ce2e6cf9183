"""The engine of the supervised IBP's linear probit model, in which X makes Z."""

from __future__ import annotations

import functools
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.data.observations import Axes
from ibpzoo.engines.supervised import CodeEngine, CodeSites
from ibpzoo.hashing.hash_code import ProbitHashCode
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.data.tiling import tiled
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.supervised import probit
from ibpzoo.inference.supervised.codes import BIT_WEIGHTS
from ibpzoo.inference.supervised.gradient import likeliest_coefficients
from ibpzoo.inference.supervised.probit import SCALE
from ibpzoo.inference.supervised.probit_births import BIRTH_OR_DEATH, STRETCH
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.supervised_probit import USUAL_SCALE, SupervisedProbitIBP
from ibpzoo.models.supervision.basis import ROWS_AT_ONCE
from ibpzoo.models.supervision.evidence import probit_evidence
from ibpzoo.models.supervision.shortest import Evidence
from ibpzoo.sampler.engine import Load
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

SCALES = (0.5, 1, 2, 4, 8, 16)
"""The search for a short code tries these scales for the coefficients, if that is learned."""

TILE_LOAD = 0.25
"""The temporaries have a value for each bit, not each basis function, so a tile can be taller."""


class ProbitSites(CodeSites):
    """The map between the kernels' variables and the supervised probit model's NumPyro sites.

    The state's ``features`` are the site ``coefficients``, whose scale is the hyperparameter.
    """

    model: SupervisedProbitIBP

    def learned(self, params: Any) -> Sites:
        return {} if isinstance(self.model.coefficient_scale, float) else params

    def feature_sites(self, features: Any) -> Sites:
        return {"coefficients": features}

    def kernel_features(self, sites: Sites) -> np.ndarray:
        return sites["coefficients"]

    @functools.cached_property
    def _settings(self) -> dict[str, Hyper]:
        return {SCALE: hyper(self.model.coefficient_scale)}


class ProbitCodeEngine(CodeEngine):
    """The engine of the supervised probit IBP, in which each bit is a probit regression on X.

    Its kernels take the rows' basis functions φ(X) as their data.
    """

    model: SupervisedProbitIBP
    sites_type = ProbitSites
    code_type = ProbitHashCode
    unjudged = ("alpha",)  # here it mostly says how deep the unused sticks lie

    def holds_activation(self, load: Load) -> bool:
        return load.missing

    def memory(self, load: Load) -> dict[str, float]:
        uses = super().memory(load)
        rows = load.shape[0]
        pixels = math.prod(load.shape[1:])
        width = min(rows, self.model.anchors) if self.model.kernel == "rbf" else pixels
        uses["triplets"] += width * (
            9 * rows + 40 * min(rows, ROWS_AT_ONCE) + 40 * min(rows, width)
        )
        return uses

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        basis = self.model.features_for(X)
        rows, columns = self.padding(basis.shape) if pad and mesh is None else (0, None)
        data = tiled(basis, load=TILE_LOAD, mesh=mesh, rows=rows, columns=columns)
        squares = np.einsum("ij,ij->j", basis, basis, dtype=np.float64).astype(np.float32)
        prior = probit.ProbitPrior(
            hyper(self.model.alpha),
            hyper(self.model.coefficient_scale),
            widened(squares, data.spare),
        )
        return Problem(
            data, self.terms(X.shape[1:], units), Identity(data.pixels), prior, self.rows
        )

    def sweep(self, problem: Problem) -> Sweep:
        moves = *problem.prior.moves(problem), BIT_WEIGHTS
        births = (STRETCH, BIRTH_OR_DEATH) if self.model.infers_length else ()
        return Sweep((*moves, *births), probit.scan_probit, matched=False)

    def evidence(self, problem: Problem, groups: np.ndarray, rows: np.ndarray) -> Evidence:
        setting = cast(probit.ProbitPrior, problem.prior).coefficient_scale
        scales = {float(setting.permitted(jnp.float32(scale))) for scale in SCALES}
        return probit_evidence(problem.data.unpadded[rows], groups[rows], sorted(scales))

    def embedded(self, problem: Problem) -> Embedded:
        moves = probit.COEFFICIENTS, probit.COEFFICIENT_SCALE, BIT_WEIGHTS
        return Embedded(
            probit.offer_bit, probit.probit_ratio, probit.scan_probit, moves, sparse=False
        )

    def check_reuse(self, problem: Problem) -> None:
        if not probit.suits(problem.data):
            raise InputError(
                "This SupervisedProbitIBP is a fit's, and its features suit only the rows of "
                "that fit. For other rows, make a new one."
            )

    def started(self, problem: Problem, z: np.ndarray, known: np.ndarray, steps: int) -> State:
        """One chain's first state, with each bit's likeliest probit coefficients for a code.

        Args:
            z: (bits, rows), the code to start from.
            known: (rows,), which rows' codes are known. The coefficients decide the others' bits.
            steps: how many steps of gradient ascent may be spent on the coefficients.
        """
        data = problem.data
        prior = cast(probit.ProbitPrior, problem.prior)
        scale = prior.coefficient_scale.permitted(jnp.float32(USUAL_SCALE))
        used = np.count_nonzero(z, axis=1) > 0
        padded_z = data.pad(z)
        is_known = data.pad(known)
        coefficients, bias = jax.device_get(
            likeliest_coefficients(problem, padded_z, is_known, scale, steps)
        )
        coefficients = (coefficients * used[:, None]).astype(np.float32)
        bias = np.where(used, bias.clip(max=probit.MOST_BIAS / 2), -3 * float(scale) - 3)
        guessed = coefficients @ np.asarray(data.x).T + bias[:, None] > 0
        fields: Any = {
            "alpha": prior.alpha.permitted(jnp.float32(1)),
            "log_sticks": scipy.special.log_ndtr(bias).astype(np.float32),
            "features": coefficients,
            "offset": np.zeros(0, np.float32),
            "z": np.where(is_known, padded_z, guessed & (np.arange(data.padded) < data.n)),
            "r": np.zeros((len(z), 1), np.int8),
            "params": {SCALE: scale},
            "statistics": np.float32(0),
            "types": np.zeros(len(z), np.int32),
        }
        return State(**fields, parts={})

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {"coefficients": ("stick", "basis")}

    def explainer(self, run: Sampled) -> Explainer:
        raise InputError(
            "SupervisedProbitIBP has no p(x), so it cannot score, impute or take apart rows. Use "
            "hash, encode or nearest, or fit a SupervisedGaussianIBP."
        )
