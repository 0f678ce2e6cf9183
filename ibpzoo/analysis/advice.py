"""What to fit next, as a line to paste."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple, cast

import numpy as np

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.misfits import Misfit
from ibpzoo.data.ranges import Ranges
from ibpzoo.models.common.remedies import Change, Symptoms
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
    changes = _of_likelihood(run, kinds)
    if "wild" not in kinds:  # or the rest may be only what those did
        changes += _of_features(findings, kinds, changes)
    stuck = not findings.found.agrees.all() and (not predict_alike or not run.searched_out)
    if stuck and not changes:
        warmup = 4 * max(run.setup.warmup, 200)
        changes.append(Change("a longer warm-up", f"--warmup {warmup}", {"warmup": warmup}))
    if not changes:
        return more_draws(findings)
    arguments = {name: value for change in changes for name, value in change.arguments.items()}
    rest = f", warmup={arguments.pop('warmup')}" if "warmup" in arguments else ""
    model = _written(_as_typed(run).replace(**arguments))
    rest += "".join(f", {part.name}={part.name}" for part in run.model.parts)
    reason = f"Try {'; and '.join(change.reason for change in changes)}:"
    return Advice(
        reason, f"ibp.fit({model}, X{rest})", " ".join(change.flags for change in changes)
    )


def more_draws(findings: Findings) -> Advice | None:
    """The advice to sample more, if the chains agree and have only not yet mixed."""
    if findings.mixing_doubts and findings.found.agrees.all() and findings.run.chains > 1:
        return Advice("Try more draws:", f"fit.sample_more({max(3 * findings.run.made, 200)})", "")
    return None


def _of_likelihood(run: Sampled, kinds: set[str]) -> list[Change]:
    """Return the change of likelihood that would mend these ``kinds`` of misfit, in a list.

    The fit's own likelihood suggests it. The list is empty if it suggests none.
    """
    ranges = run.setup.ranges
    was_screened = ranges is not None and run.model.discounted is not None
    symptoms = Symptoms(
        kinds,
        suits_mixed=run.model.takes_tables and len(run.item) == 1,
        looks_mixed=run.axes.looks_mixed,
        is_skewed=was_screened and not cast(Ranges, ranges).regular.all(),
        has_measurements=bool(run.likelihood.measured(math.prod(run.item)).any()),
    )
    change = _as_typed(run).resolved_likelihood.remedy(symptoms)
    return [change] if change else []


def _of_features(findings: Findings, kinds: set[str], earlier: list[Change]) -> list[Change]:
    """Return the changes that the features call for: amplitudes, a larger frame or more room.

    Args:
        findings: what the run found.
        kinds: the kinds of misfit that the residuals show.
        earlier: any change of likelihood that is already advised.
    """
    run = findings.run
    stability = findings.found.stability
    changes = []
    likelihood = next((change.arguments["likelihood"] for change in earlier), run.likelihood)
    # Outliers leave a few odd features. Graded traits leave many, in every chain's own way.
    unsettled = 2 * (stability == 1).sum() < len(stability) and len(stability) > FEW_FEATURES
    unsettled &= run.draws.trace["n_active"].max() > CROWDED * run.states.size
    can_grade = run.model.can_gain_amplitudes(likelihood)
    # A truncation that binds leaves structure too.
    if can_grade and (unsettled or ("structure" in kinds and not findings.truncation_note())):
        reason = "amplitudes, for features that a row has to a degree"
        changes.append(Change(reason, "--amplitudes signed", {"amplitudes": "signed"}))
    if (frame := _larger_frame(findings)) is not None:
        flags = f"--feature-shape {' '.join(map(str, frame))}"
        changes.append(
            Change("a larger frame, as parts seem cut up", flags, {"feature_shape": frame})
        )
    elif findings.truncation_note() and not (can_grade and unsettled):
        size = 2 * run.states.size
        changes.append(
            Change("a larger truncation", f"--max-features {size}", {"max_features": size})
        )
    return changes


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


def _written(model: Any) -> str:
    """Return a model's repr as code to paste, with ``ibp.`` before each class.

    Text in quotes is left as it is.
    """
    pattern = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b(?=[A-Z]\w*\()"""
    text = re.sub(pattern, lambda match: match[1] or "ibp.", repr(model))
    return text.replace("(likelihood=", "(", 1)
