"""Putting the report together: the whole page, or the part that a notebook shows."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..consensus import Consensus
from ..diagnostics import LEAST_ESS, MOST_RHAT, Verdict, notes_on
from ..files import replacing, writable
from ..observations import printable
from ..run import Run
from ..summary import code_facts, headline
from ..version import __version__
from .examples import examples
from .findings import feature_cards, feature_counts, membership
from .pictures import curves

NOTEBOOK_FEATURES = 12

_MEANINGS = {
    "n_active": "features in use",
    "log_joint": "log density",
    "alpha": "features expected in a row",
}


def write_report(
    path: str | os.PathLike[str],
    run: Run,
    found: Consensus,
    verdict: Verdict,
    values: np.ndarray | None,
) -> None:
    """Write the page."""
    assert run.draws is not None
    if writable(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"Cannot write a report to {path}: end its name in .html.")
    traces = [
        (name, _MEANINGS.get(str(name)), curves(run.draws.trace[str(name)]), row)
        for name, row in verdict.table.iterrows()
    ]
    text = _render(
        "page.html",
        run,
        found,
        verdict,
        cards=feature_cards(run, found),
        membership=membership(run, found),
        counts=feature_counts(run),
        examples=examples(run, found, values),
        traces=traces,
    )
    with replacing(path) as file:
        file.write(text.encode())


def notebook_card(run: Run, found: Consensus, verdict: Verdict) -> str:
    """The verdict and the first features. Its style reaches nothing else in the notebook."""
    cards = feature_cards(run, found, NOTEBOOK_FEATURES)
    return _render("card.html", run, found, verdict, cards=cards)


def _render(name: str, run: Run, found: Consensus, verdict: Verdict, **parts: Any) -> str:
    assert run.model.likelihood is not None
    return (
        _templates()
        .get_template(name)
        .render(
            run=run,
            headline=headline(run, found),
            doubts=verdict.doubts,
            notes=notes_on(run, found),
            code=None if run.supervision is None else code_facts(run),
            noun="feature" if run.supervision is None else "bit",
            count=len(found.features),
            binary=run.model.likelihood.binary,
            limits=(MOST_RHAT, LEAST_ESS),
            version=__version__,
            **parts,
        )
    )


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(number=_number, percent=_percent, printable=printable)
    return templates


def _number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10**digits <= abs(value) + 1 < 1e12 else f"{value + 0.0:.{digits}g}"
    return text.replace("-", "−")


def _percent(share: float) -> str:
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.095 or 0.995 < share < 1 else f"{share:.0%}"
