"""What the text in a cell is: a number, a truth, a missing value or a word."""

from __future__ import annotations

import enum
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


class Kind(enum.IntEnum):
    """What the text in a table's cell is. From ``PADDED`` on, a cell is a number."""

    EMPTY = 0
    STATED_GAP = 1
    """A word for a missing value, such as NA, that the file quotes or types as text."""
    GAP = 2
    """A missing value, such as a bare NA or one of the user's own markers."""
    NONE = 3
    """The word "none", which is a missing value to Python but may be 0 to a person."""
    ERROR = 4
    """What a spreadsheet shows for a formula that failed, such as #DIV/0!."""
    TEXT = 5
    TRUTH = 6
    """A word for true or false, such as yes or F, whose value is 1 or 0."""
    PADDED = 7
    """A whole number with a leading zero, such as a postcode."""
    NUMBER = 8
    """A number that shows no decimal mark, or that was stored as a number."""
    POINT = 9
    """A number that can be read only with a point as the decimal mark, such as 1.5."""
    COMMA = 10
    """A number that can be read only with a comma as the decimal mark, such as 1,5."""
    POINT_OR_GROUP = 11
    """A number such as 1.234, which is a thousand times more if the mark is a comma."""
    COMMA_OR_GROUP = 12
    """A number such as 1,234, which is a thousand times more if the mark is a point."""


QUOTED = "\x1a"
"""The reader of text puts this after a quoted word for a missing value, as quotes do not last."""

MISSING_WORDS = "na", "nan", "n/a", "#n/a", "<na>", "null", "?"
_ERRORS = "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!", "#error!"
_WORDS = {
    "": (Kind.EMPTY, np.nan),
    **dict.fromkeys((*MISSING_WORDS, "-nan", "."), (Kind.GAP, np.nan)),
    **dict.fromkeys(_ERRORS, (Kind.ERROR, np.nan)),
    "none": (Kind.NONE, np.nan),
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero"), (Kind.TRUTH, 1.0)),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso"), (Kind.TRUTH, 0.0)),
}

_HEAD = r"[1-9]\d{0,2}"
"""The pattern for the first group of digits in a number with thousands, as the 12 of 12,345."""

_POWER = r"(e[+-]?\d+)?"
"""The pattern for an optional exponent, such as e-3."""

_SPACES = "[ '\u00a0\u2019\u202f]"
"""The pattern for a space or an apostrophe between thousands, as in 12 345 or 12'345."""

_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_FORMS = (  # the first that matches decides
    (rf"\d+{_POWER}|{_HEAD}({_SPACES}\d{{3}})+", Kind.NUMBER),
    (rf"{_HEAD}\.\d{{3}}", Kind.POINT_OR_GROUP),
    (rf"{_HEAD},\d{{3}}", Kind.COMMA_OR_GROUP),
    (rf"(\d+\.\d*|\.\d+){_POWER}|{_HEAD}({_SPACES}\d{{3}})+\.\d*", Kind.POINT),
    (rf"\d*,\d+{_POWER}|{_HEAD}({_SPACES}\d{{3}})+,\d+", Kind.COMMA),
    (rf"{_HEAD}(,\d{{3}})+(\.\d*)?", Kind.POINT),
    (rf"{_HEAD}(\.\d{{3}})+(,\d+)?", Kind.COMMA),
)


def classify(
    cells: pa.Array, markers: Sequence[str] = (), not_missing: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Work out what each cell's text is, and what number it stands for.

    A lone comma or point is taken as a decimal mark.

    Args:
        cells: the text of the cells, without space around it.
        markers: more words for a missing value, in lower case.
        not_missing: words that are text, although they would usually mean a missing value.

    Returns:
        Each cell's ``Kind``, and its value, which is NaN for text or a missing value.
    """
    coded = pc.dictionary_encode(cells)
    words = pc.utf8_lower(coded.dictionary)
    kinds = np.full(len(words), Kind.TEXT, np.uint8)
    values = np.full(len(words), np.nan)

    # Nearly every number is of the plain form, so that is tried first, and alone.
    plain = _matches(words, _PLAIN)
    numbers = words.filter(plain)
    values[plain] = pc.cast(numbers, pa.float64())
    point = np.asarray(pc.find_substring(numbers, "."))
    kinds[plain] = np.where(point < 0, Kind.NUMBER, Kind.POINT)
    three_decimals = np.flatnonzero(plain)[
        (point > 0) & (np.asarray(pc.binary_length(numbers)) == point + 4)
    ]
    kinds[three_decimals[_matches(words.take(three_decimals), rf"^[+-]?{_HEAD}\.\d+$")]] = (
        Kind.POINT_OR_GROUP
    )

    kinds[np.flatnonzero(plain)[_matches(numbers, r"^0\d+$")]] = Kind.PADDED

    rest = np.flatnonzero(~plain)
    if len(rest):
        kinds[rest], values[rest] = _unusual(words.take(rest))
    if not_missing:
        kinds[np.asarray(pc.is_in(coded.dictionary, pa.array(not_missing, words.type)))] = Kind.TEXT
    if markers:
        marked = np.asarray(pc.is_in(words, pa.array(markers, words.type)), bool)
        kinds[marked], values[marked] = Kind.GAP, np.nan
    which = np.asarray(coded.indices)
    return kinds[which], values[which]


def trimmed(cells: Iterable[str | None] | pa.Array) -> pa.Array:
    """Strip the space, visible or not, from around each cell's text. None becomes ""."""
    texts = pc.fill_null(pa.array(cells, pa.large_string()), "")
    return pc.utf8_trim(texts, " \t\r\n\v\f\x1a\u00a0\u2009\u200b\u202f\u3000\ufeff")


def as_labels(
    cells: Iterable[Any], markers: Sequence[str] = (), levels: Iterable[str] = ()
) -> np.ndarray:
    """Convert cells to class labels: text as it was written, with None for a missing value.

    1 and 1.0 are the same label. It warns if two labels differ only in case, spacing or the like.

    Args:
        cells: a value for each row.
        markers: more words for a missing value, in lower case.
        levels: words that are labels even if they look like a missing value.
    """
    texts = ("" if pd.isna(cell) else str(cell) for cell in cells)
    texts = (re.sub(r"^([+-]?\d+)\.0*$", r"\1", text) for text in texts)
    absent = {"", *MISSING_WORDS, *_ERRORS, *markers}
    sure = set(levels)
    labels = [None if text.lower() in absent and text not in sure else text for text in texts]
    spellings: dict[str, str] = {}
    for label in filter(None, dict.fromkeys(labels)):
        if (other := spellings.setdefault(_look(label), label)) != label:
            warnings.warn(
                f"The labels {other!r} and {label!r} look alike, but are taken as two classes. "
                "If they are one, give them one spelling.",
                stacklevel=2,
            )
            break
    return np.array(labels, object)


def _look(label: str) -> str:
    """Normalise a label, so that two that look alike compare equal.

    It drops what a reader overlooks: case, width, spacing, quotes and a last stop.
    """
    words = unicodedata.normalize("NFKC", label).casefold().split()
    return " ".join(words).strip("'\"").rstrip(".,;")


def _unusual(words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Classify lower-case cells that are not plain numbers, and return their kinds and values.

    They may be words, percentages, accountants' negatives, or numbers with commas or grouped
    digits. The value of text or of a missing cell is NaN.
    """
    # Only full-width forms are made plain. Elsewhere NFKC would turn 10² into 102.
    wide = _matches(words, "^[ -~\u2212\u3000\uff01-\uff5e]+$")
    words = pc.if_else(wide, pc.utf8_normalize(words, "NFKC"), words)
    kinds = np.full(len(words), Kind.TEXT, np.uint8)
    values = np.full(len(words), np.nan)
    which = np.asarray(pc.fill_null(pc.index_in(words, pa.array(_WORDS, words.type)), -1))
    kinds[which >= 0], values[which >= 0] = np.array(list(_WORDS.values()))[which[which >= 0]].T

    words = pc.replace_substring(words, "\u2212", "-")
    words = pc.replace_substring_regex(words, r"^\(([\d.,].*)\)$|^([\d.,].*)-$", r"-\1\2")
    divisor = np.where(_matches(words, "%$"), 100, 1)
    words = pc.replace_substring_regex(words, "[ \u00a0\u202f]?%$", "")
    for form, kind in _FORMS:
        matched = (kinds == Kind.TEXT) & _matches(words, f"^[+-]?({form})$")
        group = r"\." if kind in (Kind.COMMA, Kind.COMMA_OR_GROUP) else ","
        digits = pc.replace_substring_regex(words.filter(matched), f"{_SPACES}|{group}", "")
        numbers = pc.cast(pc.replace_substring(digits, ",", "."), pa.float64())
        kinds[matched], values[matched] = kind, np.asarray(numbers) / divisor[matched]
    return kinds, values


def _matches(words: pa.Array, pattern: str) -> np.ndarray:
    """For each string, whether the regular expression matches anywhere in it."""
    return np.asarray(pc.match_substring_regex(words, pattern), bool)
