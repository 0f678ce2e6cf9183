"""What to fit next, as a line to paste."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable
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

FEW_FEATURES = 8
"""The largest truncation to advise when there are more features than the data can tell apart."""

CROWDED = 0.7
"""It is only if they fill this share of the truncation. Otherwise a chain may just be stuck."""

TOGETHER, SUSPECT = 0.8, 0.45
"""Two features whose codes have this correlation may be pieces of one. If the chains differ, the
second is enough."""


COPY = 0.95
"""A feature with this cosine to another, at some shift, is a copy of it."""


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


def advise(
    findings: Findings, misfits: list[Misfit], predict_alike: bool, directions: Callable[[], int]
) -> Advice | None:
    """One fit that makes every change that the findings call for, if they call for any.

    ``directions`` counts the data's strong ones.
    """
    run, kinds = findings.run, {own.kind for own in misfits}
    if run.model.couples_rows:
        return _more_draws(findings)
    changes = _of_likelihood(run, kinds)
    if "wild" not in kinds:  # or the rest may be only what those did
        changes += _of_features(findings, kinds, changes, directions)
    stuck = not findings.found.agrees.all() and (not predict_alike or not run.searched_out)
    if stuck and not changes:
        warmup = 4 * max(run.setup.warmup, 200)
        changes.append(_Change("a longer warm-up", f"--warmup {warmup}", {"warmup": warmup}))
    if not changes:
        return _more_draws(findings)
    arguments = {name: value for own in changes for name, value in own.arguments.items()}
    rest = f", warmup={arguments.pop('warmup')}" if "warmup" in arguments else ""
    model = _written(dataclasses.replace(_as_typed(run), **arguments))
    reason = f"Try {'; and '.join(own.reason for own in changes)}:"
    return Advice(reason, f"ibp.fit({model}, X{rest})", " ".join(own.flags for own in changes))


def _more_draws(findings: Findings) -> Advice | None:
    if findings.mixing_doubts and findings.found.agrees.all() and findings.run.chains > 1:
        return Advice("Try more draws:", f"fit.sample_more({max(3 * findings.run.made, 200)})", "")
    return None


def _of_likelihood(run: Sampled, kinds: set[str]) -> list[_Change]:
    likelihood: Any = _as_typed(run).likelihood
    table = isinstance(run.model, IBP) and len(run.axes.shape) == 2
    bounded = "range" in kinds or (run.axes.looks_mixed and bool(kinds) and "wild" not in kinds)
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
        free = dataclasses.replace(likelihood, noise=None)  # type: ignore[arg-type]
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
        heavy = dataclasses.replace(likelihood, heavy_tails=True)
        return [_Change(reason, "--heavy-tails", {"likelihood": heavy})]
    return []


def _of_features(
    findings: Findings, kinds: set[str], earlier: list[_Change], directions: Callable[[], int]
) -> list[_Change]:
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
    if clipped := _clipped(findings):
        reason = "clipped edges, as some features are shifted copies of others"
        changes.append(_Change(reason, "--edges clip", clipped))
    elif (frame := _larger_frame(findings)) is not None:
        flags = f"--feature-shape {' '.join(map(str, frame))}"
        changes.append(
            _Change("a larger frame, as parts seem cut up", flags, {"feature_shape": frame})
        )
    elif unsettled and not run.model.transformed:
        reason = "a small truncation, which predicts less well but gives steadier features"
        size = int(np.clip(directions(), 2, FEW_FEATURES))
        changes.append(_Change(reason, f"--max-features {size}", {"max_features": size}))
    elif (
        findings.truncation_note() and not unsettled and (run.setup.ceiling or "structure" in kinds)
    ):
        size = 2 * run.states.size
        changes.append(
            _Change("a larger truncation", f"--max-features {size}", {"max_features": size})
        )
    return changes


def _clipped(findings: Findings) -> dict[str, Any]:
    """The arguments for clipped edges, if they are called for.

    Without them a frame must lie inside the item, so a part near an edge needs a copy of its own.
    """
    model: Any = findings.run.model
    found, item = findings.found, findings.run.axes.shape[1:]
    if (
        getattr(model, "feature_shape", None) is None
        or model.clips
        or model.anchored
        or model.reach(item)[1] == 1
    ):
        return {}
    shape, count = model.layout(item).feature, len(found.features)
    values = found.features.reshape(count, *shape)
    if found.masks is not None:  # a look is unlike another by how it differs from the background
        values = values - found.masks.reshape(
            *found.masks.shape, *[1] * len(shape[2:])
        ) * found.offset.reshape(item).mean((0, 1))
    axes = tuple(range(1, 1 + len(shape[:2])))
    sizes, copied = [2 * n for n in shape[:2]], False
    spectra, norms = (
        np.fft.rfftn(values, sizes, axes),
        np.linalg.norm(values.reshape(found.features.shape), axis=1),
    )
    for k in range(1, count):
        inner = (
            np.fft.irfftn(spectra[:k] * spectra[k].conj(), sizes, axes)
            .reshape(k, math.prod(sizes), -1)
            .sum(-1)
        )
        copied |= ((inner.argmax(1) > 0) & (inner.max(1) > COPY * norms[:k] * norms[k])).any()
    if not copied:
        return {}
    if model.type_names:
        return {"types": {name: own._clipped() for name, own in model.types.items()}}
    return {"transforms": model.transforms._clipped()}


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
    larger = tuple(min(a + -(-a // 2), b) for a, b in zip(frame[:2], item, strict=False))
    return larger if together and larger != frame[:2] else None


def _as_typed(run: Sampled) -> Any:
    """The model without what a fit works out for itself. That includes every prior."""

    def plain(value: Any) -> Any:
        fields = (f for f in dataclasses.fields(value) if f.init)
        learned = (f for f in fields if isinstance(getattr(value, f.name), Distribution))
        return dataclasses.replace(value, **{f.name: f.default for f in learned})

    likelihood = plain(run.likelihood)
    if isinstance(likelihood, Mixed):
        try:
            usual = Mixed().for_table(as_frame(run.axes.table))[0].columns or {}
        except InputError:  # every column needed its kind
            usual = {}
        given = {
            name: own for name, own in (likelihood.columns or {}).items() if own != usual.get(name)
        }
        likelihood = Mixed(given or None, heavy_tails=likelihood.heavy_tails)
    size = run.states.size if run.setup.ceiling is None else None
    return dataclasses.replace(plain(run.model), likelihood=likelihood, max_features=size)


def _written(model: Any) -> str:
    """Its repr, with ``ibp.`` before each class. Text in quotes is left as it is."""
    pattern = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b(?=[A-Z]\w*\()"""
    text = re.sub(pattern, lambda found: found[1] or "ibp.", repr(model))
    return text.replace("(likelihood=", "(", 1)
