"""Putting the report together: the whole page, or the part that a notebook shows."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.mixing import LEAST_ESS, MOST_RHAT
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.data.formats import format_of
from ibpzoo.data.observations import printable
from ibpzoo.reporting.cards import (
    baseline_card,
    column_names,
    feature_cards,
    feature_counts,
    membership,
)
from ibpzoo.reporting.count_tables import catalogue_sentence, count_cards, exposure_stack
from ibpzoo.reporting.examples import examples
from ibpzoo.reporting.pictures import curves
from ibpzoo.reporting.summary import choice_lines, headline, part_findings, value_names
from ibpzoo.reporting.trait_tables import page_tables
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import replacing, writable
from ibpzoo.system.version import __version__

NOTEBOOK_FEATURES = 12
"""The most features that a notebook's card shows."""

MEANINGS = {
    "n_active": "features in use, with passing ones",
    "log_joint": "log density",
    "log_likelihood": "log density of the data",
    "srmr": "correlations that the features leave",
    "alpha": "features expected in a row",
    "dispersion": "variance beyond a Poisson's, over the squared mean",
    "size_spread": "spread of the rows' log sizes",
    "entropy": "how flat the features are",
}
"""The plain words that the report puts beside a trace's name."""


def write_report(
    path: str | os.PathLike[str], verdict: Verdict, values: np.ndarray | None, rows: bool
) -> None:
    """Write a fit's report as one HTML file.

    Args:
        path: where to write it. The name must end in .html or .htm.
        verdict: the fit's checks, which also hold its findings.
        values: the training data, for the examples, or None if it was not saved.
        rows: whether the report may show any row's name or values.
    """
    verdict = verdict if rows else verdict.without_rows()
    findings = verdict.findings
    run = verdict.findings.run
    _check_name(path)
    traces = [
        (name, MEANINGS.get(str(name)), curves(findings.traces[str(name)]), row)
        for name, row in findings.table.iterrows()
    ]
    write_page(
        path,
        "page.html",
        **_about(verdict),
        baseline=baseline_card(run, findings.found),
        cards=_cards(findings),
        catalogue=catalogue_sentence(findings) if isinstance(findings, CountFindings) else "",
        exposures=exposure_stack(findings) if isinstance(findings, CountFindings) else {},
        loadings=page_tables(findings, column_names(run)),
        kinds=format_of(run.likelihood).kinds(),
        parts=part_findings(findings),
        membership={} if isinstance(findings, CountFindings) else membership(findings),
        counts=feature_counts(run, findings.found),
        examples=examples(findings, values) if rows else {},
        rows=rows,
        traces=traces,
    )


def write_page(path: str | os.PathLike[str], template: str, **variables: Any) -> None:
    """Fill the HTML template of this name, and write it to a file whose name ends in .html."""
    _check_name(path)
    text = _render(template, **variables)
    with replacing(path) as file:
        file.write(text.encode())


def notebook_card(verdict: Verdict) -> str:
    """Return the HTML that a notebook shows for a fit: its verdict and its first features.

    The card's style reaches nothing else in the notebook.
    """
    return _render(
        "card.html", **_about(verdict), cards=_cards(verdict.findings, NOTEBOOK_FEATURES)
    )


def _cards(findings: Findings, most: int | None = None) -> list[dict[str, Any]]:
    """The template's data for the cards of the first ``most`` features, or of all."""
    if isinstance(findings, CountFindings):
        return count_cards(findings, value_names(findings.run), most)
    return feature_cards(findings.run, findings.found, most)


def _check_name(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, or that is not named as an HTML page."""
    if writable(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write a report to {path}: end its name in .html.")


def _about(verdict: Verdict) -> dict[str, Any]:
    """The variables of a fit's verdict, which its page and its card both show."""
    findings = verdict.findings
    return {
        "run": findings.run,
        "headline": headline(findings),
        "choice": choice_lines(findings.run),
        "sentence": verdict.sentence,
        "checks": verdict.checks,
        "advice": verdict.advice,
        "doubts": verdict.doubts,
        "notes": findings.notes,
        "code": findings.facts,
        "noun": findings.noun,
        "count": len(findings.found.features),
        "binary": findings.run.likelihood.binary,
    }


def _render(name: str, **variables: Any) -> str:
    """Fill the HTML template ``name``."""
    template = _templates().get_template(name)
    return template.render(limits=(MOST_RHAT, LEAST_ESS), version=__version__, **variables)


@functools.cache
def _templates() -> jinja2.Environment:
    """Return the Jinja environment of the report's templates, with its formatting filters."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(number=_number, percent=_percent, printable=printable)
    return templates


def _number(value: float | str, digits: int = 3) -> str:
    """Format a number for the report, to ``digits`` significant figures.

    A large one keeps all its whole digits. NaN becomes a dash, and a string is only made printable.
    """
    if isinstance(value, str):
        return printable(value)
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10**digits <= abs(value) + 1 < 1e12 else f"{value + 0.0:.{digits}g}"
    return text.replace("-", "−")


def _percent(share: float) -> str:
    """Format a share between 0 and 1 as a percentage, with a decimal only near 0% or 100%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.095 or 0.995 < share < 1 else f"{share:.0%}"
