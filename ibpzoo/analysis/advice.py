"""What to fit next, as a line to paste."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import Distribution

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.misfits import Misfit
from ibpzoo.models.columns.distributions import continuous
from ibpzoo.models.columns.frames import as_frame
from ibpzoo.models.ibp import IBP
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.poisson import Poisson
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

FEW_FEATURES, CROWDED = 8, 0.7
"""More features than the first number, most of them unstable and filling the second share of the
truncation, are pieces of graded ones. With fewer, a chain may just be stuck."""

TOGETHER, SUSPECT = 0.8, 0.45
"""Two features whose codes have this correlation may be pieces of one. If the chains differ, the
second is enough."""


class Advice(NamedTuple):
    """Another fit, and why."""

    reason: str
    call: str
    flags: str
    """What to give the command, in place of any flags of the same names."""

    def __str__(self) -> str:
        return f"{self.reason}\n    {self.call}" + f"\n    In a shell: {self.flags}" * bool(
            self.flags
        )


class _Change(NamedTuple):
    reason: str
    flags: str
    arguments: dict[str, Any]
    """Of the model, or else ``warmup``."""


def advise(findings: Findings, misfits: list[Misfit], predict_alike: bool) -> Advice | None:
    """One fit that makes every change that the findings call for, if they call for any.

    No change undoes another, so following the advice again and again never leads back.
    """
    run, kinds = findings.run, {own.kind for own in misfits} - {"resisted"}
    changes = _of_likelihood(run, kinds)
    if "wild" not in kinds:  # or the rest may be only what those did
        changes += _of_features(findings, kinds, changes)
    stuck = not findings.found.agrees.all() and (not predict_alike or not run.searched_out)
    if stuck and not changes:
        warmup = 4 * max(run.setup.warmup, 200)
        changes.append(_Change("a longer warm-up", f"--warmup {warmup}", {"warmup": warmup}))
    if not changes:
        return more_draws(findings)
    arguments = {name: value for own in changes for name, value in own.arguments.items()}
    rest = f", warmup={arguments.pop('warmup')}" if "warmup" in arguments else ""
    model = _written(_as_typed(run).replace(**arguments))
    reason = f"Try {'; and '.join(own.reason for own in changes)}:"
    return Advice(reason, f"ibp.fit({model}, X{rest})", " ".join(own.flags for own in changes))


def more_draws(findings: Findings) -> Advice | None:
    """The advice to sample more, if the chains agree and have only not yet mixed."""
    if findings.mixing_doubts and findings.found.agrees.all() and findings.run.chains > 1:
        return Advice("Try more draws:", f"fit.sample_more({max(3 * findings.run.made, 200)})", "")
    return None


def _of_likelihood(run: Sampled, kinds: set[str]) -> list[_Change]:
    likelihood: Any = _as_typed(run).likelihood
    table = isinstance(run.model, IBP) and len(run.axes.shape) == 2
    bounded = "range" in kinds or (run.axes.looks_mixed and bool(kinds) and "wild" not in kinds)
    # Skewed columns leave long tails under Gaussian noise, and heavy tails would discount them.
    ranges, gaussian = run.setup.ranges, isinstance(likelihood, LinearGaussian)
    if gaussian and ranges is not None and run.model.discounted is not None:
        bounded |= bool(kinds & {"outliers", "tails"}) and not ranges.regular.all()
    if table and (bounded or (isinstance(likelihood, Poisson) and "spread" in kinds)):
        reason = "Mixed, which gives each column its own distribution"
        return [_Change(reason, "--likelihood mixed", {"likelihood": Mixed()})]
    if isinstance(likelihood, Poisson) and kinds & {"spread", "wild"}:
        reason, robust = "noise that can be wider than a count's", LinearGaussian(heavy_tails=True)
        return [
            _Change(reason, "--likelihood linear-gaussian --heavy-tails", {"likelihood": robust})
        ]
    if not isinstance(likelihood, LinearGaussian | Mixed):
        return []
    if "spread" in kinds and isinstance(getattr(likelihood, "noise", None), float):
        free = likelihood.replace(noise=None)  # type: ignore[arg-type]
        return [_Change("learning the noise", "--likelihood linear-gaussian", {"likelihood": free})]
    able = not isinstance(run.likelihood, Mixed) or continuous(run.likelihood.table).any()
    # A pattern that the features lack looks like heavy tails too, so it is mended first.
    if (
        kinds & {"wild", "outliers", "tails"}
        and "structure" not in kinds
        and able
        and not likelihood.heavy_tails
    ):
        reason = "heavy tails, which resist outliers" + " (or mend those values)" * (
            "wild" in kinds
        )
        heavy = likelihood.replace(heavy_tails=True)
        return [_Change(reason, "--heavy-tails", {"likelihood": heavy})]
    return []


def _of_features(findings: Findings, kinds: set[str], earlier: list[_Change]) -> list[_Change]:
    run, stability, changes = findings.run, findings.found.stability, []
    likelihood = next((own.arguments["likelihood"] for own in earlier), run.likelihood)
    # Outliers leave a few odd features. Graded traits leave many, in every chain's own way.
    unsettled = 2 * (stability == 1).sum() < len(stability) and len(stability) > FEW_FEATURES
    unsettled &= run.draws.trace["n_active"].max() > CROWDED * run.states.size
    can_grade = isinstance(run.model, IBP) and likelihood.quadratic and not run.model.amplitudes
    # A truncation that binds leaves structure too.
    if can_grade and (unsettled or ("structure" in kinds and not findings.truncation_note())):
        reason = "amplitudes, for features that a row has to a degree"
        changes.append(_Change(reason, "--amplitudes signed", {"amplitudes": "signed"}))
    if (frame := _larger_frame(findings)) is not None:
        flags = f"--feature-shape {' '.join(map(str, frame))}"
        changes.append(
            _Change("a larger frame, as parts seem cut up", flags, {"feature_shape": frame})
        )
    elif findings.truncation_note() and not (can_grade and unsettled):
        size = 2 * run.states.size
        changes.append(
            _Change("a larger truncation", f"--max-features {size}", {"max_features": size})
        )
    return changes


def _larger_frame(findings: Findings) -> tuple[int, ...] | None:
    """If a frame is too small for a part, several features share it, and so come together."""
    frame, codes = getattr(findings.run.model, "feature_shape", None), findings.found.codes
    if frame is None:
        return None
    centred = codes - codes.mean(0)
    sizes = np.linalg.norm(centred, axis=0)
    least = TOGETHER if findings.found.agrees.all() else SUSPECT
    together = np.triu(centred.T @ centred > least * np.outer(sizes, sizes) + 1, 1).any()
    item = findings.run.axes.shape[1:]
    frame = findings.run.model.layout(item).feature
    larger = tuple(min(a + -(-a // 2), b) for a, b in zip(frame[:2], item, strict=False))
    return larger if together and larger != frame[:2] else None


def _as_typed(run: Sampled) -> Any:
    """The model without what a fit works out for itself. That includes every prior."""

    def plain(value: Any) -> Any:
        fields = (f for f in dataclasses.fields(value) if f.init)
        learned = (f for f in fields if isinstance(getattr(value, f.name), Distribution))
        return value.replace(**{f.name: f.default for f in learned})

    likelihood = plain(run.likelihood)
    if run.model.discounted is not None and not run.model.heavy_tails:
        likelihood = likelihood.with_tails(None)
    if getattr(likelihood, "ink", None) == 1:
        likelihood = likelihood.replace(ink=None)
    if isinstance(likelihood, Mixed):
        try:
            table = as_frame(run.axes.table)
            usual = (Mixed().for_table(table)[0] if len(table) else likelihood).columns or {}
        except InputError:  # every column needed its kind
            usual = {}
        given = {
            name: own for name, own in (likelihood.columns or {}).items() if own != usual.get(name)
        }
        likelihood = Mixed(given or None, heavy_tails=likelihood.heavy_tails)
    size = run.states.size if run.setup.ceiling is None else None
    unanchored = {"anchored": None} if getattr(run.model, "anchored", None) is False else {}
    model = plain(run.model).replace(**unanchored)
    return model.replace(likelihood=likelihood, max_features=size)


def _written(model: Any) -> str:
    """Its repr, with ``ibp.`` before each class. Text in quotes is left as it is."""
    pattern = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b(?=[A-Z]\w*\()"""
    text = re.sub(pattern, lambda found: found[1] or "ibp.", repr(model))
    return text.replace("(likelihood=", "(", 1)
