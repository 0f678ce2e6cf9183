"""A table's features as factor analysts print them, for the summary and for the report."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.traits.estimates import Estimate, Traits
from ibpzoo.data.observations import listed, printable
from ibpzoo.reporting.wrapping import paragraph

SALIENT = 0.3
"""A loading of this size counts, by the field's usual rule."""

TOP_COLUMNS = 12
"""The most columns that the summary lists for one feature with their intervals."""

OTHER_COLUMNS = 24
"""The most columns that it lists after those, with their loadings alone."""

TOP_PAIRS = 10
"""The most correlations that the summary lists."""

FACET_COLUMNS = 4
"""The most columns that are named for one facet."""

MOST_SHOWN = 32, 300
"""The most features, and columns, in the report's tables."""

SCREE_BARS = 3
"""The scree plot goes this many factors beyond the facets, or beyond twice the traits."""


def trait_lines(findings: Findings, traits: Traits, names: list[str]) -> list[str]:
    """Return the summary's tables of loadings, correlations and facets, as lines of text.

    ``names`` holds the name of each column, or of each latent value.
    """
    found = findings.found
    loadings = traits.loadings
    communalities = traits.communalities.mean
    variances = traits.variances.mean
    reliabilities = traits.reliabilities.mean
    lines = [
        "Standardised loadings, with 90% intervals. h² is the communality, and ω the reliability."
    ]
    for k in found.stable_first:
        facts = [f"{variances[k]:.1%} of the variance"]
        facts += [f"ω {reliabilities[k]:.2f}"] * bool(reliabilities[k])
        facts += [f"in {found.usage[k]:.1%} of the rows"] * bool(found.usage[k] < 1)
        facts.append(f"found by {(found.slots[:, k] >= 0).sum()} of {findings.run.chains} chains")
        lines.append(f"Feature {k}: {', '.join(facts)}")
        columns = leading_columns(traits, k)
        for column in columns[:TOP_COLUMNS]:
            shown = _with_interval(loadings, (k, column))
            lines.append(f"  {shown}  h² {communalities[column]:.2f}  {printable(names[column])}")
        if len(columns) > TOP_COLUMNS:
            others = [f"{loadings.mean[k, j]:+.2f} {names[j]}" for j in columns[TOP_COLUMNS:]]
            lines.append(paragraph("  and ", listed(others, OTHER_COLUMNS)))
    lines += ["", *_correlation_lines(findings, traits)] * (len(variances) > 1)
    if facets := facet_rows(traits, names):
        lines += ["", f"The traits have {len(facets)} facets. fit.facets has their loadings."]
        lines += [f"  feature {k}, facet {facet}: {listed(top)}" for k, facet, top in facets]
    misfit = traits.misfit
    return [
        *lines,
        "",
        f"The features explain {variances.sum():.1%} of the variance. SRMR {misfit.mean:.3f} "
        f"({misfit.low:.3f} to {misfit.high:.3f}); under 0.08 is good.",
    ]


def leading_columns(traits: Traits, k: int) -> np.ndarray:
    """The columns that load most on feature k, or saliently, from the largest loading down.

    One whose interval includes 0 is left out.
    """
    mean, low, high = (values[k] for values in traits.loadings)
    sizes = np.abs(mean) * (low * high > 0)
    counts = (sizes >= SALIENT) | ((traits.main_features == k) & (sizes > sizes.max() / 4))
    order = np.argsort(-sizes, kind="stable")
    return order[counts[order]]


def facet_rows(traits: Traits, names: list[str]) -> list[tuple[int, int, list[str]]]:
    """For each facet in order of its trait: that trait, its own number, and its main columns."""
    if traits.facets is None:
        return []
    loadings = traits.facets.loadings
    sizes = np.abs(loadings)
    owners = traits.trait_of_facets
    rows = []
    for facet in np.argsort(owners, kind="stable"):
        columns = [j for j in np.argsort(-sizes[facet]) if sizes[:, j].argmax() == facet]
        top = ["+-"[int(loadings[facet, j] < 0)] + names[j] for j in columns[:FACET_COLUMNS]]
        rows.append((int(owners[facet]), int(facet), top))
    return rows


def page_tables(findings: Findings, names: list[str] | None) -> dict[str, Any]:
    """Return the template's data for the tables of loadings, correlations and facets.

    It is empty unless the data is a table with features, whose columns are shown by ``names``.
    """
    traits = findings.traits
    if traits is None or names is None or not len(findings.found.features):
        return {}
    shown = findings.found.stable_first[: MOST_SHOWN[0]]
    loadings = np.stack(traits.loadings, -1)
    communalities = traits.communalities.mean
    order = np.lexsort((-np.abs(loadings[..., 0]).max(0), traits.main_features))
    rows = [(names[j], loadings[shown, j], communalities[j]) for j in order[: MOST_SHOWN[1]]]
    correlations = np.stack(traits.correlations, -1)[np.ix_(shown, shown)]
    facets = facet_rows(traits, names)
    bars = max(len(facets), 2 * len(loadings)) + SCREE_BARS
    return {
        "numbers": shown,
        "rows": rows,
        "variances": traits.variances.mean[shown],
        "total": traits.variances.mean.sum(),
        "reliabilities": np.stack(traits.reliabilities, -1)[shown],
        "correlations": correlations if findings.run.model.is_correlated and len(shown) > 1 else [],
        "facets": facets,
        "misfit": traits.misfit,
        "strengths": [] if traits.strengths is None else traits.strengths[:bars],
    }


def _correlation_lines(findings: Findings, traits: Traits) -> list[str]:
    """Return the summary's lines on the features' strongest correlations."""
    if not findings.run.model.is_correlated:
        return ["The features are independent in this model."]
    correlations = traits.correlations
    pairs = zip(*np.triu_indices(len(correlations.mean), 1), strict=True)
    strongest = sorted(pairs, key=lambda pair: -abs(correlations.mean[pair]))
    lead = "Correlations" if len(strongest) <= TOP_PAIRS else "The strongest correlations"
    return [
        f"{lead} among the features:",
        *(
            f"  {_with_interval(correlations, (j, k))}  {j} and {k}"
            for j, k in strongest[:TOP_PAIRS]
        ),
    ]


def _with_interval(estimate: Estimate, at: tuple[Any, ...]) -> str:
    """One entry of an estimate, as text with its interval."""
    mean, low, high = (values[at] for values in estimate)
    return f"{mean:+.2f} ({low:+.2f} to {high:+.2f})"
