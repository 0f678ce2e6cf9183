"""A fit of ``Counts`` in the summary and in the report: its features, and its rows' exposures."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.data.observations import listed, printable
from ibpzoo.reporting.pictures import picture
from ibpzoo.reporting.spectra import colour_of, groups_of, main_columns, stacked_shares

LISTED_COLUMNS = 6
CARD_COLUMNS = 10
"""How many of a feature's main columns the summary lists, and how many its card does."""

MOST_BARS = 1600
"""A card draws a whole spectrum only if it has at most this many columns."""

STACK_WIDTH, STACK_HEIGHT = 800, 200
"""The size in pixels of the report's stacked bars."""


def count_lines(findings: CountFindings, columns: list[str]) -> list[str]:
    """The summary's table of the features in use. ``columns`` names the data's columns."""
    found = findings.found
    names = [printable(name) for name in findings.names]
    width = max(7, *map(len, names))
    totals = found.amplitudes.sum(0)
    lines = [f"{'feature':>{width}}    rows  counts  chains  main columns"]
    for k in findings.in_use:
        top = listed([columns[column] for column in main_columns(findings, k, LISTED_COLUMNS)])
        numbers = f"{found.usage[k]:8.1%}{totals[k] / totals.sum():8.1%}"
        lines.append(f"{names[k]:>{width}}{numbers}{(found.slots[:, k] >= 0).sum():8}  {top}")
    return lines


def catalogue_sentence(findings: CountFindings) -> str:
    """A sentence on how many of the known features are in use, or "" if none was given."""
    count = findings.likelihood.n_known
    if not count:
        return ""
    unused = [findings.names[k] for k in range(count) if k not in findings.in_use]
    new = len(findings.names) - count
    return (
        f"Of the {count} known features, {count - len(unused)} in use. New features: {new}."
        + f" Not in use: {listed(unused)}." * bool(unused)
    )


def count_cards(
    findings: CountFindings, columns: list[str], most: int | None = None
) -> list[dict[str, Any]]:
    """The template's data for a card on each of the first ``most`` features in use.

    A card has the whole spectrum, or the main ones of the data's ``columns`` if there are many.
    """
    found = findings.found
    groups = groups_of(findings.run.axes) if len(columns) <= MOST_BARS else None
    cards = []
    for k in findings.in_use[:most]:
        values = found.features[k]
        low, high = findings.intervals[:, k]
        card = {"number": findings.names[k], "share": found.usage[k]}
        card["chains"] = (found.slots[:, k] >= 0).sum()
        if groups:
            card["top"] = max(high.max(), values.max())
            card["spectrum"] = [
                (group, [(columns[j], values[j], low[j], high[j]) for j in group.columns])
                for group in groups
            ]
        else:
            top = main_columns(findings, k, CARD_COLUMNS)
            card["shares"] = [(columns[j], values[j] / values[top].max(), values[j]) for j in top]
        cards.append(card)
    return cards


def exposure_stack(findings: CountFindings) -> dict[str, Any]:
    """The template's data for the stacked bars, or nothing if no feature is in use."""
    if not len(findings.in_use):
        return {}
    shares = stacked_shares(findings, STACK_WIDTH)[1]
    colours = [colour_of(place) for place in range(shares.shape[1])]
    palette = np.array([[*bytes.fromhex(colour[1:])] for colour in [*colours, "#ffffff"]]) / 255
    heights = 1 - (np.arange(STACK_HEIGHT) + 0.5) / STACK_HEIGHT
    image = palette[(shares.cumsum(1) < heights[:, None, None]).sum(-1)]
    return {
        "picture": picture(image.repeat(STACK_WIDTH // len(shares), 1), STACK_WIDTH),
        "legend": [*zip((findings.names[k] for k in findings.in_use), colours, strict=True)],
    }
