"""What to fit next, as a line to paste."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.misfits import Misfit
from ibpzoo.models.common.remedies import Change, Symptoms
from ibpzoo.models.common.value import as_code
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.likelihoods.poisson import Poisson
from ibpzoo.models.model import Model
from ibpzoo.sampler.run import Sampled

FEW_FEATURES = 8
"""Features are taken for pieces of graded ones only if there are more than this many, most of them
unstable. With fewer, a chain may just be stuck."""

CROWDED = 0.7
"""Unstable features are taken for pieces of graded ones only if they fill this share of the
truncation."""

TOGETHER = 0.8
"""Two features whose codes have this correlation may be pieces of one."""

SUSPECT = 0.45
"""If the chains differ, this lower correlation is enough to suspect two features of being one."""


class Advice(NamedTuple):
    """A suggestion of what to fit next: the ``reason``, and the Python ``call`` to paste."""

    reason: str
    call: str
    flags: str
    """What to give the command, in place of any flags of the same names."""

    def __str__(self) -> str:
        return f"{self.reason}\n    {self.call}" + f"\n    In a shell: {self.flags}" * bool(
            self.flags
        )


def advise(findings: Findings, misfits: list[Misfit], predict_alike: bool) -> Advice | None:
    """Suggest one fit that makes every change that the checks call for, or return None.

    No change undoes another, so following the advice again and again never leads back.

    Args:
        findings: what the run found.
        misfits: the ways in which the data differs from the fitted model.
        predict_alike: whether the chains predict equally well. If not, one may be stuck.
    """
    run = findings.run
    kinds = {misfit.kind for misfit in misfits} - {"resisted"}
    inputs = "".join(f", {part.name}={part.name}" for part in run.model.parts)
    changes = _of_likelihood(run, kinds)
    # A noise that the user fixed is mended first, as it may be all that is wrong.
    has_fixed_noise = isinstance(getattr(run.likelihood, "noise", None), float)
    is_wrong = not (changes and has_fixed_noise) and _seems_the_wrong_model(findings, kinds)
    if is_wrong and not run.setup.chosen:
        reason = "Try leaving the model to be chosen from the data:"
        return Advice(reason, f"ibp.fit(X{inputs})", "leave out the flags that state a model")
    if is_wrong and run.likelihood.quadratic:
        reason = "amplitudes, for features that a row has to a degree"
        changes.append(Change(reason, "--amplitudes signed", {"amplitudes": "signed"}))
    elif "wild" not in kinds:  # or the rest may be only what those did
        changes += _of_features(findings)
    stuck = not findings.found.agrees.all() and (not predict_alike or not run.searched_out)
    if stuck and not changes:
        warmup = 4 * max(run.setup.warmup, 200)
        changes.append(Change("a longer warm-up", f"--warmup {warmup}", {"warmup": warmup}))
    if not changes:
        return more_draws(findings)
    arguments = {name: value for change in changes for name, value in change.arguments.items()}
    rest = f", warmup={arguments.pop('warmup')}" if "warmup" in arguments else ""
    model = as_code(_as_typed(run).replace(**arguments))
    rest += inputs
    reason = f"Try {'; and '.join(change.reason for change in changes)}:"
    # A flag that states part of a model would turn off the choice of the rest.
    flags = [run.setup.chosen.flags] if run.setup.chosen else []
    flags += [change.flags for change in changes]
    return Advice(reason, f"ibp.fit({model}, X{rest})", " ".join(flags))


def more_draws(findings: Findings) -> Advice | None:
    """The advice to sample more, if the chains agree and have only not yet mixed."""
    if findings.mixing_doubts and findings.found.agrees.all() and findings.run.chains > 1:
        return Advice("Try more draws:", f"fit.sample_more({max(3 * findings.run.made, 200)})", "")
    return None


def _of_likelihood(run: Sampled, kinds: set[str]) -> list[Change]:
    """Return any change of likelihood that would mend these ``kinds`` of misfit, in a list."""
    if getattr(run.model, "autoregression", None):  # no other likelihood allows for its drift
        return []
    has_measurements = bool(run.likelihood.measured(math.prod(run.item)).any())
    change = _as_typed(run).resolved_likelihood.remedy(Symptoms(kinds, has_measurements))
    return [change] if change else []


def _of_features(findings: Findings) -> list[Change]:
    """Return any change that the features call for: a larger frame, or more room."""
    if (frame := _larger_frame(findings)) is not None:
        flags = f"--feature-shape {' '.join(map(str, frame))}"
        return [Change("a larger frame, as parts seem cut up", flags, {"feature_shape": frame})]
    if findings.truncation_note():
        size = 2 * findings.run.states.size
        return [Change("a larger truncation", f"--max-features {size}", {"max_features": size})]
    return []


def _seems_the_wrong_model(findings: Findings, kinds: set[str]) -> bool:
    """Whether a plain ``IBP`` leaves what another kind of feature or value would explain.

    ``kinds`` are the kinds of misfit that the residuals show.
    """
    run = findings.run
    model = run.model
    if model.family != "plain" or model.amplitudes or "wild" in kinds:
        return False
    if not isinstance(model.likelihood, LinearGaussian | NoisyOr | Poisson | Mixed):
        return False
    # A fixed truncation that binds leaves structure too.
    if run.setup.ceiling is None and findings.truncation_note():
        return False
    # Outliers leave a few odd features. Graded traits leave many, in every chain's own way.
    stability = findings.found.stability
    unsettled = 2 * (stability == 1).sum() < len(stability) and len(stability) > FEW_FEATURES
    unsettled &= run.draws.trace["n_active"].max() > CROWDED * run.states.size
    ranges = run.setup.ranges
    is_skewed = ranges is not None and model.discounted is not None and not ranges.regular.all()
    has_tails = is_skewed and not run.likelihood.latent and kinds & {"outliers", "tails"}
    return bool(unsettled or has_tails or kinds & {"structure", "range", "spread"})


def _larger_frame(findings: Findings) -> tuple[int, ...] | None:
    """A larger ``feature_shape``, if features that always come together seem to share one part."""
    if (larger := findings.run.model.larger_frame(findings.run.item)) is None:
        return None
    centred = findings.found.codes - findings.found.codes.mean(0)
    sizes = np.linalg.norm(centred, axis=0)
    least = TOGETHER if findings.found.agrees.all() else SUSPECT
    together = np.triu(centred.T @ centred > least * np.outer(sizes, sizes) + 1, 1).any()
    return larger if together else None


def _as_typed(run: Sampled) -> Model:
    """A run's model as a user would write it, with a truncation only if the user fixed one."""
    size = run.states.size if run.setup.ceiling is None else None
    return run.model.as_typed(run.axes.table).replace(max_features=size)
