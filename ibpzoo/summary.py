"""A fit in words."""

from __future__ import annotations

import dataclasses
import textwrap
from typing import NamedTuple

import numpy as np
import pandas as pd

from .consensus import Consensus
from .diagnostics import Verdict, notes_on
from .inference.preferences import sides
from .observations import printable
from .run import Run

WIDTH = 96
TOP_COLUMNS = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What was found, and whether to trust it. Print it.

    Attributes:
        converged: the verdict.
        diagnostics: ``mean``, ``sd``, ``r_hat`` and ``ess`` of each label-free quantity.
    """

    converged: bool
    diagnostics: pd.DataFrame
    _text: str

    def __repr__(self) -> str:
        return self._text


class CodeFacts(NamedTuple):
    """What there is to say of a hash code."""

    size: str
    triplets: str
    training: float
    """The share of the triplets that the training rows' codes order rightly."""
    held_out: float | None


def headline(run: Run, found: Consensus) -> str:
    """The model, the data, and how much was found."""
    count, (rows, *item) = len(found.features), run.axes.shape
    name, noun = type(run.model).__name__, "new bit"
    if run.supervision is None:
        name, noun = f"{name} with {type(run.model.likelihood).__name__}", "feature"
    shape = " x ".join(map(str, item))
    part = f" (this process has {rows:,})" if run.share else ""
    return f"{name}, on {run.rows:,} rows of {shape}{part}: {count} {noun}{'s' * (count != 1)}."


def summarise(run: Run, found: Consensus, verdict: Verdict) -> Summary:
    """Write the summary."""
    assert run.draws is not None
    agreement = "found the same features" if run.supervision is None else "kept to one code"
    lines = [
        headline(run, found),
        "Not converged."
        if verdict.doubts
        else f"Converged: all {run.chains} chains {agreement}, and they mix well.",
        *(_paragraph("- ", f"{doubt.finding} {doubt.remedy}") for doubt in verdict.doubts),
    ]
    if run.supervision is not None:
        lines += ["", *_code_lines(run)]
    elif len(found.features):
        lines += ["", *_feature_lines(run, found)]
    indent = max(14, *map(len, verdict.table.index))
    lines += ["", f"{'':{indent}}{'mean':>12}{'sd':>10}{'R-hat':>8}{'ESS':>7}"]
    for name, (mean, sd, rhat, ess) in zip(verdict.table.index, verdict.table.values, strict=True):
        mixing = f"{rhat:8.2f}{ess:7.0f}" if np.isfinite(rhat) else f"{'-':>8}{'-':>7}"
        shown = f"{mean:12,.0f}" if abs(mean) >= 1e4 else f"{mean:12.4g}"
        lines.append(f"{name:{indent}}{shown}{sd:10.3g}{mixing}")
    thinned = f", one in {run.draws.stride} stored" if run.draws.stride > 1 else ""
    lines += [
        "",
        f"Chains: {run.chains}. Draws in each: {run.draws.made:,}{thinned}. "
        f"Truncation: {run.states.size}. Seed: {run.seed}.",
        *(_paragraph("Note: ", note) for note in notes_on(run, found)),
    ]
    return Summary(not verdict.doubts, verdict.table, "\n".join(lines))


def leading_columns(run: Run, found: Consensus, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of a table that matter to a feature, most telling first, and a value for each.

    A real-valued feature's are those that it changes most, each by its own spread. A binary
    feature has its columns or not, so they are ranked by how much of each it alone accounts for.
    """
    assert run.model.likelihood is not None
    values = found.features[k]
    size = np.abs(values / run.units.scale)
    matters = size >= size.max() / 2
    if run.model.likelihood.binary:
        covers = found.usage[:, None] * found.features
        size = values = covers[k] / np.maximum(covers.sum(0), 1e-12)
    order = np.argsort(-size, kind="stable")
    return order[matters[order]], values[order[matters[order]]]


def code_facts(run: Run) -> CodeFacts:
    """Those of a supervised run."""
    assert run.supervision is not None
    assert run.code is not None
    triplets, base = run.supervision.triplets, run.supervision.base
    bits, weights = run.training_bits, run.code.weights
    a, b = (side @ weights for side in sides(*bits[triplets.T]))
    weighing = "equal weights"
    if len(set(weights)) > 1:
        weighing = f"weights like those of {weights.sum() ** 2 / (weights**2).sum():.1f} equal bits"
    size = f"Code: {base.shape[1]} base and {len(run.code.columns)} new bits, with {weighing}."
    return CodeFacts(size, f"{len(triplets):,}", (1 + np.sign(a - b).mean()) / 2, run.held_out)


def _code_lines(run: Run) -> list[str]:
    assert run.supervision is not None
    size, triplets, training, held_out = code_facts(run)
    return [
        size,
        f"Triplets: {triplets}, among {run.supervision.known.sum():,} rows. "
        "In the right order (chance is 50%):",
        f"{training:8.1%} by the training rows' hash codes",
        f"{held_out:8.1%} with the first row left out, as the warm-up estimated it",
    ]


def _feature_lines(run: Run, found: Consensus) -> list[str]:
    assert run.model.likelihood is not None
    table = run.model.layout(run.axes.shape[1:]).by_column
    names = run.axes.coords.get(run.axes.dims[1]) if table else None
    types = run.model.type_names
    lines = [
        "feature    rows  chains" + "  type" * bool(types) + "  main columns" * (names is not None)
    ]
    for k, feature in enumerate(found.features):
        line = f"{k:7}{found.usage[k]:8.1%}{(found.slots[:, k] >= 0).sum():8}"
        if types:
            line += f"  {types[found.types[k].argmax()]} ({found.types[k].max():.0%})"
        if names is not None:
            signs = np.where(feature < 0, "-", "" if run.model.likelihood.binary else "+")
            top = leading_columns(run, found, k)[0]
            words = [f"{signs[d]}{names[d]}" for d in top[:TOP_COLUMNS]]
            line += "  " + ", ".join(words + ["..."] * (len(top) > TOP_COLUMNS))
        lines.append(printable(line))
    return lines


def _paragraph(lead: str, text: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
