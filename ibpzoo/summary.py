"""A fit in words."""

from __future__ import annotations

import dataclasses
import textwrap

import numpy as np
import pandas as pd

from .consensus import Consensus
from .diagnostics import Verdict, codes_note, floor_note, truncation_note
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


def summarise(run: Run, found: Consensus, verdict: Verdict) -> Summary:
    """Write the summary."""
    assert run.draws is not None
    count, (rows, *item) = len(found.features), run.axes.shape
    lines = [
        f"{type(run.model).__name__} with {type(run.model.likelihood).__name__}, on {rows:,} rows "
        f"of {' x '.join(map(str, item))}: {count} feature{'' if count == 1 else 's'}.",
        "Not converged."
        if verdict.doubts
        else f"Converged: all {run.chains} chains found the same features, and they mix well.",
        *(_paragraph("- ", doubt) for doubt in verdict.doubts),
    ]
    if count:
        lines += ["", *_feature_lines(run, found)]
    lines += ["", f"{'':14}{'mean':>12}{'sd':>10}{'R-hat':>8}{'ESS':>7}"]
    for name, (mean, sd, rhat, ess) in zip(verdict.table.index, verdict.table.values, strict=True):
        mixing = f"{rhat:8.2f}{ess:7.0f}" if np.isfinite(rhat) else f"{'-':>8}{'-':>7}"
        shown = f"{mean:12,.0f}" if abs(mean) >= 1e4 else f"{mean:12.4g}"
        lines.append(f"{name:14}{shown}{sd:10.3g}{mixing}")
    notes = truncation_note(run), floor_note(run), codes_note(run, found)
    thinned = f", one in {run.draws.stride} stored" if run.draws.stride > 1 else ""
    lines += [
        "",
        f"Chains: {run.chains}. Draws in each: {run.draws.made:,}{thinned}. "
        f"Truncation: {run.states.size}. Seed: {run.seed}.",
        *(_paragraph("Note: ", note) for note in notes if note),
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
        covers = found.codes.mean(0)[:, None] * found.features
        size = values = covers[k] / np.maximum(covers.sum(0), 1e-12)
    order = np.argsort(-size, kind="stable")
    return order[matters[order]], values[order[matters[order]]]


def _feature_lines(run: Run, found: Consensus) -> list[str]:
    assert run.model.likelihood is not None
    table = run.model.layout(run.axes.shape[1:]).by_column
    names = run.axes.coords.get(run.axes.dims[1]) if table else None
    types = run.model.type_names
    lines = [
        "feature    rows  chains" + "  type" * bool(types) + "  main columns" * (names is not None)
    ]
    for k, feature in enumerate(found.features):
        line = f"{k:7}{found.codes[:, k].mean():8.1%}{(found.slots[:, k] >= 0).sum():8}"
        if types:
            line += f"  {types[found.types[k].argmax()]} ({found.types[k].max():.0%})"
        if names is not None:
            signs = np.where(feature < 0, "-", "" if run.model.likelihood.binary else "+")
            top = leading_columns(run, found, k)[0]
            words = [f"{signs[d]}{names[d]}" for d in top[:TOP_COLUMNS]]
            line += "  " + ", ".join(words + ["..."] * (len(top) > TOP_COLUMNS))
        lines.append(line)
    return lines


def _paragraph(lead: str, text: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
