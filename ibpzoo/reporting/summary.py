"""A fit in words."""

from __future__ import annotations

import dataclasses

import numpy as np
import pandas as pd

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.data.formats import format_of
from ibpzoo.data.observations import listed, printable
from ibpzoo.hashing.hash_code import CodeFacts
from ibpzoo.reporting.count_tables import catalogue_sentence, count_lines
from ibpzoo.reporting.styles import style_of
from ibpzoo.reporting.trait_tables import trait_lines
from ibpzoo.reporting.wrapping import paragraph
from ibpzoo.sampler.run import Sampled

TOP_COLUMNS = 8
"""The most columns that are named for one feature."""

_OCCURRENCES = (
    "The occurrences here are the posterior mean number, which counts faint and uncertain ones. "
    "occurrences() lists those of the single likeliest explanation, so its counts may differ."
)

_KINDS_OF_EVENT = (
    "The checks are of the shapes, and not of each event. A faint or odd event may be noise, or be "
    "given to the wrong shape, so look at some with plot_parts()."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A fit in words: what was found, and whether to trust it. Print it.

    Attributes:
        converged: whether the checks found no reason to doubt that the chains converged.
        diagnostics: ``mean``, ``sd``, ``r_hat`` and ``ess`` of each label-free quantity.
    """

    converged: bool
    diagnostics: pd.DataFrame
    _text: str

    def __repr__(self) -> str:
        return self._text


def headline(findings: Findings) -> str:
    """Return one sentence with the model, the data's size, and how many features were found."""
    run = findings.run
    count = len(findings.found.features)
    shape = format_of(run.likelihood).row_size(run.axes)
    if run.is_recording:
        channels = f" on {run.item[2]} channels" if len(run.item) > 1 else ""
        shape = f"{run.item[len(run.item) > 1]:,} samples{channels}"
    part = f" (this process has {run.axes.shape[0]:,})" if run.setup.share else ""
    tally = f"{count} {findings.counted}{'s' * (count != 1)}"
    return (
        f"{findings.subject}, on {run.rows:,} row{'s' * (run.rows != 1)} of {shape}{part}: {tally}."
    )


def summarise(verdict: Verdict) -> Summary:
    """Write a fit's summary: its verdict, its features, its diagnostics and any advice."""
    findings = verdict.findings
    run = findings.run
    found = findings.found
    table = findings.table
    doubts = verdict.doubts
    converged = f"Converged: all {run.chains} chains {findings.agreement}, and they mix well."
    lines = [verdict.sentence, headline(findings), *choice_lines(run)]
    lines.append("Not converged." if doubts else converged)
    lines += [paragraph("- ", f"{doubt.finding} {doubt.remedy}") for doubt in doubts]
    lines += [paragraph("", remark) for remark in verdict.remarks]
    if advice := verdict.advice:
        reason, *rest = str(advice).splitlines()
        lines += [paragraph("", reason), *map(printable, rest)]
    if facts := findings.facts:
        lines += ["", *_code_lines(facts)]
    elif len(found.features) and isinstance(findings, CountFindings):
        lines += ["", *count_lines(findings, value_names(run))]
        lines += [
            paragraph("", sentence) for sentence in [catalogue_sentence(findings)] if sentence
        ]
    elif len(found.features) and findings.traits:
        lines += ["", *trait_lines(findings, findings.traits, value_names(run))]
    elif len(found.features):
        lines += ["", *_feature_lines(run, found)]
    for lines_of_part in part_findings(findings):
        lines += ["", *map(printable, lines_of_part)]
    if kinds := format_of(run.likelihood).kinds():
        lines += ["", "The columns were taken as below. To change that, give Mixed(columns=...)."]
        lines += [paragraph(f"{kind:>11}: ", listed(names, 40)) for kind, names in kinds.items()]
    lines += ["", *diagnostic_lines(table)]
    if "n_active" in table.index and not findings.facts:
        lines.append("n_active is a draw's number of features, with any that last only briefly.")
    thinned = f", one in {run.draws.stride} stored" if run.draws.stride > 1 else ""
    # Where every row has every trait, their number is counted first, and so no room is left over.
    truncation = "" if run.model.is_dense else f"Truncation: {run.states.size}. "
    lines += [
        "",
        f"Chains: {run.chains}. Draws in each: {run.draws.made:,}{thinned}. "
        f"{truncation}Seed: {run.setup.seed}.",
        *(paragraph("Note: ", note) for note in findings.notes),
    ]
    return Summary(not doubts, table, "\n".join(lines))


def choice_lines(run: Sampled) -> list[str]:
    """Return the lines that say why a fit's model was chosen and how to repeat it, if it was."""
    if (chosen := run.setup.chosen) is None:
        return []
    arguments = [chosen.model, "X", *(f"{part.name}={part.name}" for part in run.model.parts)]
    if supervision := run.setup.supervision:
        arguments.append("labels=labels" if supervision.names else "triplets=triplets")
    return [
        paragraph("", f"This model was chosen because {chosen.reason}."),
        f"To repeat it: ibp.fit({', '.join(arguments)}, seed={run.setup.seed})",
    ]


def diagnostic_lines(table: pd.DataFrame) -> list[str]:
    """Return a table of each quantity's mean, deviation, R-hat and ESS, as lines with a header."""
    indent = max(14, *map(len, table.index))
    lines = [f"{'':{indent}}{'mean':>12}{'sd':>10}{'R-hat':>8}{'ESS':>7}"]
    for name, (mean, sd, rhat, ess) in zip(table.index, table.values, strict=True):
        mixing = f"{rhat:8.2f}{ess:7.0f}" if np.isfinite(rhat) else f"{'-':>8}{'-':>7}"
        shown = f"{mean:12,.0f}" if abs(mean) >= 1e4 else f"{mean:12.4g}"
        moments = f"{'-':>12}{'-':>10}" if np.isnan(mean) else f"{shown}{sd:10.3g}"
        lines.append(f"{name:{indent}}{moments}{mixing}")
    return lines


def part_findings(findings: Findings) -> list[list[str]]:
    """Return lines of text on what each optional part of the model, such as covariates, found."""
    run = findings.run
    return [part.findings(findings.part_draws(part), value_names(run)) for part in run.model.parts]


def value_names(run: Sampled) -> list[str]:
    """Return a name for each of a feature's flat values: a column, a level of one, or a pixel."""
    return format_of(run.likelihood).value_names(run.axes)


def _code_lines(facts: CodeFacts) -> list[str]:
    """Return the summary's lines on a hash code: its size, and how well it orders the triplets."""
    size, triplets, rows, training, held_out = facts
    return [
        size,
        f"Triplets: {triplets}, among {rows:,} rows. In the right order (chance is 50%):",
        f"{training:8.1%} by the training rows' hash codes",
        f"{held_out:8.1%} with the first row left out, as the warm-up estimated it",
    ]


def _feature_lines(run: Sampled, found: Relabelled) -> list[str]:
    """Return the summary's table of the reported features, as lines of text with a header."""
    names = run.axes.coords.get(run.axes.dims[1]) if run.layout.by_column else None
    style = style_of(run, found)
    lines = []
    for k in found.stable_first:
        header = "feature    rows  chains"
        line = f"{k:7}{found.usage[k]:8.1%}{(found.slots[:, k] >= 0).sum():8}"
        details = run.interpreter.details(found, k)
        if details.occurrences is not None:
            header += "  occurrences"
            line += f"{details.occurrences:13,.0f}"
        if details.type is not None:
            header += "  type"
            line += f"  {details.type[0]} ({details.type[1]:.0%})"
        if names is not None:
            header += "  main columns"
            top = style.leading_columns(k)[0]
            words = [
                f"{style.signs[int(found.features[k, column] >= 0)]}{names[column]}"
                for column in top
            ]
            line += "  " + ", ".join(words[:TOP_COLUMNS] + ["..."] * (len(top) > TOP_COLUMNS))
        lines.append(printable(line))
    if details.occurrences is not None:
        lines.append(paragraph("", _OCCURRENCES))
    if run.is_recording:
        lines.append(paragraph("", _KINDS_OF_EVENT))
    return [header, *lines]
