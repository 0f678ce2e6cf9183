"""Paragraphs of a summary, wrapped for a terminal."""

import textwrap

WIDTH = 96
"""The width, in characters, at which the summary's paragraphs are wrapped."""


def paragraph(lead: str, text: str) -> str:
    """Wrap ``text`` to the summary's width, after the prefix ``lead`` and indented to match it."""
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
