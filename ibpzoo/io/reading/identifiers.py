"""Columns that say which row this is, or how it was collected, and so are not data."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

LEAST_ROWS = 8
"""The rows needed to know ids by their values. Fewer may count off, or all differ, by chance."""

_THINGS = "user|item|movie|product|customer|gene|sample|patient|subject|participant|respondent|case"
_ID = re.compile(r"(?i:(.*[ _.])?(id|uuid|guid|mrn|ssn))|.*[a-z]I[Dd]" rf"|(?i:({_THINGS})id)")
_NUMBERING = re.compile(
    rf"(?i:({_THINGS}|student|record|serial|row|key|no|nr|index)([ _.]?(no|nr|num|number))?\.?)"
)
_PHONE = re.compile(r"(?i)(.*[ _.])?((tele|cell)?phone|tel|mobile|fax)([ _.]?(no|nr|number))?\.?")
_ASKED = re.compile(r"(?i:variable|question|word|term|feature|time|trial)")
_YEARS = 1500, 2200
"""Consecutive numbers that start in this range are taken as years, and not as a count of rows."""

_SURVEY_TOOLS = {
    *("durationinseconds", "locationlatitude", "locationlongitude", "responseid", "recordeddate"),
    *("distributionchannel", "userlanguage", "externalreference", "qrecaptchascore"),
    *("recipientlastname", "recipientfirstname", "recipientemail", "collectorid", "customdata1"),
    *("submitdate", "lastpage", "startlanguage", "datestamp", "interviewtime"),
}
"""The names, as letters and digits alone, that mark an export of Qualtrics, SurveyMonkey or
LimeSurvey."""

_SURVEY_BOOKKEEPING = _SURVEY_TOOLS | {
    *("startdate", "enddate", "status", "ipaddress", "ipaddr", "progress", "finished", "duration"),
    *("latitude", "longitude", "respondentid", "emailaddress", "firstname", "lastname", "seed"),
}
"""What such tools add to the answers. Anywhere else, some of these are data."""


def is_long(names: list[str], whole: np.ndarray, text: Callable[[int], list[str]]) -> bool:
    """Whether a table is in long form: a row for each pair, such as user and item, with its value.

    Args:
        names: the columns' names.
        whole: for each column, whether it holds only whole numbers or text.
        text: gives the cells of the column at a position.
    """
    if not 3 <= len(names) <= 5 or not whole[:2].all():
        return False
    first, second = (pd.Index(text(j)) for j in (0, 1))
    if first.is_unique or pd.MultiIndex.from_arrays([first, second]).has_duplicates:
        return False
    is_id = [_ID.fullmatch(name) or _NUMBERING.fullmatch(name) for name in names[:2]]
    if is_id[0]:
        return bool(is_id[1] or _ASKED.fullmatch(names[1]))
    runs = 1 + (first[1:] != first[:-1]).sum()
    return len(first) >= max(20, 3 * runs) and runs == first.nunique() > 2


def survey_bookkeeping(names: list[str]) -> np.ndarray:
    """Mark the columns that a survey tool, such as Qualtrics, added to the answers.

    None is marked unless the columns' names show that the table is such a tool's export.
    """
    plain = [re.sub("[^a-z0-9]", "", name.lower()) for name in names]
    added = np.array([name in _SURVEY_BOOKKEEPING for name in plain])
    return added & (added.sum() >= 3) & bool(_SURVEY_TOOLS & set(plain))


def identifying(names: list[str], values: np.ndarray) -> np.ndarray:
    """Mark the columns that hold ids, phone numbers or row numbers, by their names and values.

    ``values`` are the cells as numbers, (rows, columns), with NaN for text.
    """
    identifies = np.zeros(len(names), bool)
    for j, name in enumerate(names):
        is_id = _ID.fullmatch(name)
        is_phone = _PHONE.fullmatch(name)
        numbers = values[:, j] if name or not j else values[:0, j]
        known = numbers[~np.isnan(numbers)]
        if (known % 1).any() or not len(numbers):
            continue
        many = len(known) >= LEAST_ROWS
        distinct = len(np.unique(known)) == len(known) > 1
        counts = many and bool((np.diff(known) == 1).all())
        counts &= not _YEARS[0] <= known.min(initial=np.inf) <= _YEARS[1]
        identifies[j] = (
            bool(is_id and (not len(known) or known.max() > 1))
            or bool(is_phone and (not len(known) or np.median(known) > 1e5))
            or bool(_NUMBERING.fullmatch(name) and distinct and (many or not j))
            or (counts and known[0] <= 1)
            or (many and distinct and known.min() >= 1e8 and known.max() < 10 * known.min())
        )
    return identifies


def never_repeats(values: np.ndarray) -> bool:
    """Whether a table's first column, and no other, holds whole numbers that all differ, like ids.

    Only the first 1,000 rows and 20 columns of ``values`` are looked at, and 20 rows are needed.
    """
    sample = values[:1000, :20]
    distinct = (sample % 1 == 0).all(0) & (np.diff(np.sort(sample, 0), axis=0) > 0).all(0)
    return bool(sample.shape[1] > 1 and len(sample) >= 20 and distinct[0] and distinct.sum() == 1)
