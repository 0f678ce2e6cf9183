"""The fit of a user's program in words."""

from __future__ import annotations

import pandas as pd

from ibpzoo.data.observations import printable
from ibpzoo.programs.findings import Findings
from ibpzoo.programs.verdict import Verdict
from ibpzoo.reporting.summary import Summary, diagnostic_lines
from ibpzoo.reporting.wrapping import paragraph


def feature_table(findings: Findings) -> pd.DataFrame:
    """Text on each feature: its rows, its chains, and each site that has one value for it."""
    found = findings.alignment
    columns = {
        "rows": [f"{share:.1%}" for share in found.codes.mean(0)],
        "chains": found.found.sum(0),
    }
    for name in findings.outline.shared:
        site = findings.outline.sites[name]
        if site.feature_axes and len(site.shape) == 1:
            pairs = zip(findings.pooled(name, "mean"), findings.pooled(name, "std"), strict=True)
            columns[printable(name)] = [f"{mean:.3g} ± {sd:.2g}" for mean, sd in pairs]
    return pd.DataFrame(columns).rename_axis("feature").reset_index()


def summarise(verdict: Verdict) -> Summary:
    """Write a fit's summary: its verdict, its features and its diagnostics."""
    findings = verdict.findings
    chains, doubts, table = findings.chains, findings.doubts, findings.table
    converged = f"Converged: all {chains.count} chains found the same features, and they mix well."
    lines = [
        verdict.sentence,
        printable(verdict.headline),
        "Not converged." if doubts else converged,
    ]
    lines += [paragraph("- ", f"{doubt.finding} {doubt.remedy}") for doubt in doubts]
    others = verdict.checks.loc[["predictions", "model"]]
    lines += [paragraph("", detail) for detail in others["detail"][~others["passed"]].unique()]
    if findings.count:
        lines += ["", feature_table(findings).to_string(index=False, col_space=7)]
    lines += ["", *diagnostic_lines(table.rename(printable))]
    if table["mean"].isna().any():
        lines.append("A site with several values has their worst R-hat and ESS. See fit.posterior.")
    thinned = f", one in {chains.stride} stored" if chains.stride > 1 else ""
    lines += [
        "",
        f"Chains: {chains.count}. Draws in each: {chains.made:,}{thinned}. "
        f"Truncation: {findings.outline.size}. Seed: {chains.seed}.",
        *(paragraph("Note: ", note) for note in findings.notes),
    ]
    return Summary(not doubts, table, "\n".join(lines))
