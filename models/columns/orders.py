"""The order that some words have by their meaning: the answers of a scale, or ranges of numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

_MIDDLE = "neutral|neither|undecided|neither {high} nor {low}|neither {low} nor {high}"

_POLES = (
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("unsatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("unhappy", "happy"),
    ("unimportant", "important"),
    ("inaccurate", "accurate"),
    ("uncomfortable", "comfortable"),
    ("disapprove", "approve"),
    ("oppose", "support"),
    ("negative", "positive"),
    ("difficult", "easy"),
)
"""The low and the high end of each scale that runs between two opposites."""

_STRENGTHS = (
    "slightly {}|{} slightly|{} a little",
    "somewhat {}|{} somewhat|moderately {}|fairly {}|tend to {}|mostly {}",
    "{}",
    "very {}|strongly {}|{} strongly",
    "extremely {}|completely {}|totally {}",
)
"""The wordings of one end of a scale, such as "agree", from the weakest to the strongest."""

_DEGREES = (
    *("not at all{0}|not{0}", "not very{0}|not too{0}|not so{0}", "slightly{0}|a little{0}"),
    *("somewhat{0}", "moderately{0}|fairly{0}", "quite a bit{0}|quite{0}", "very{0}|very much"),
    "extremely{0}",
)
"""The answers from "not at all" to "extremely", each with a place for an adjective."""

_SCALES = (
    "never; almost never|very rarely|hardly ever; rarely|seldom; occasionally; sometimes; "
    "about half the time; often|frequently; usually|most of the time; very often|very frequently; "
    "almost always|nearly always; always|all the time",
    "none of the time; a little of the time; some of the time; most of the time; all of the time",
    "not at all; several days; more than half the days; nearly every day",
    "never; yearly; less than monthly; monthly; weekly; daily",
    "none|not at all; very little; a little; some; a moderate amount; a lot; a great deal",
    "terrible; very poor|very bad; poor|bad; below average; fair|average|okay|ok|neutral; "
    "above average; good; very good; excellent; outstanding",
    "none; very low; low; medium|moderate|average; high; very high",
    "none; minimal; mild; moderate; severe; very severe; extreme",
    "very small; small; medium; large; very large",
    "much worse; worse; somewhat worse; the same|about the same|no change; somewhat better; "
    "better; much better",
    "definitely not; probably not; possibly|might or might not; probably|probably yes; "
    "definitely|definitely yes",
)
"""Common scales, each from its lowest answer to its highest. Bars part one answer's spellings."""

_NUMBER = r"[$€£]?(\d[\d,]*(?:\.\d+)?)"
_RANGES = (
    (rf"(?:<=?|≤|under|below|less than|fewer than|up to) ?{_NUMBER}", -1),
    (rf"{_NUMBER} (?:or|and) (?:less|fewer|under|below|younger)", -1),
    (rf"{_NUMBER}(?: ?(?:-|–|to) ?[$€£]?\d[\d,.]*)?", 0),
    (rf"{_NUMBER} ?(?:\+|(?:or|and) (?:more|over|above|older|up))", 1),
    (rf"(?:>=?|≥|over|above|more than|at least) ?{_NUMBER}", 1),
)
"""Patterns whose group is a bound, and whether the range is below it, from it or above it."""


def natural_order(words: Sequence[str]) -> list[str] | None:
    """Sort three or more different answers from lowest to highest, or give None if no order fits.

    It knows the usual English scales, such as "Strongly disagree" to "Strongly agree" and "Never"
    to "Always", and ranges, such as "18-24" or whole numbers that end in "5 or more".
    """
    plain = [" ".join(word.casefold().split()) for word in words]
    if len(plain) < 3:
        return None
    for ranks in _ranks_of_ranges(plain), *(_ranks_on(scale, plain) for scale in _scales(plain)):
        if ranks is not None and len(set(ranks)) == len(set(plain)):
            return [word for _, word in sorted(zip(ranks, words, strict=True))]
    return None


def _scales(words: list[str]) -> list[list[str]]:
    """Every known survey scale that the words might be on, each as its answers from low to high.

    Bars part the spellings of one answer. The first word supplies the adjective of a scale of
    degrees.
    """
    scales = [scale.split("; ") for scale in _SCALES]
    for low, high in _POLES:
        lows, highs = ([form.replace("{}", pole) for form in _STRENGTHS] for pole in (low, high))
        scales.append([*lows[::-1], _MIDDLE.format(low=low, high=high), *highs])
    adjective = f" {words[0].rpartition(' ')[2]}"  # as in "not at all useful" to "very useful"
    return [*scales, *([form.format(end) for form in _DEGREES] for end in ("", adjective))]


def _ranks_on(scale: list[str], words: list[str]) -> list[float] | None:
    """Each word's rank on a survey scale, or None if any word is not on it.

    ``scale`` lists the answers from low to high, with bars between the spellings of one answer.
    """
    rank_of = {word: rank for rank, answer in enumerate(scale) for word in answer.split("|")}
    return [rank_of[word] for word in words] if all(word in rank_of for word in words) else None


def _ranks_of_ranges(words: list[str]) -> list[float] | None:
    """A sort key for each range of numbers, such as "18-24", or None if the words are not ranges.

    The key is the lower bound, or -inf or inf for a range that is open below or above. So only the
    first may be open below, and only the last above. Plain numbers alone give None.
    """
    ranks = []
    for word in words:
        matches = ((re.fullmatch(rf"{form}( years?)?", word), side) for form, side in _RANGES)
        match, side = next(((match, side) for match, side in matches if match), (None, 0))
        if match is None or re.fullmatch(r"0\d+|\d*[.,]\d+", word):  # a code, or a measurement
            return None
        ranks.append(side * math.inf if side else float(match[1].replace(",", "")))
    return None if all(map(str.isdecimal, words)) else ranks
