"""Data files: .npy, .npz and plain CSV. Whatever could be read in two ways is refused."""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

T = TypeVar("T")

_GAPS = {"", "na", "nan", "n/a", "null", "?"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII)


class Reading(NamedTuple):
    """The data, and each choice made in reading it."""

    data: np.ndarray | pd.DataFrame
    notes: list[str]
    labels: np.ndarray | None = None


def read(
    path: Path,
    variable: str | None = None,
    header: bool | None = None,
    labels: str | None = None,
    wanted: list[str] | None = None,
    corner: str = "",
) -> Reading:
    """Read a file by its suffix. ``variable`` is for .npz, and ``header`` for CSV.

    ``labels`` names the array or column of classes. If a CSV has all the columns that are
    ``wanted``, its others may hold anything. A first column headed ``corner`` names the rows.
    """
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz", ".csv"):
        raise ValueError(f"Cannot read {path}: save the data as .npy, .npz or .csv.")
    if variable is not None and suffix != ".npz":
        raise ValueError(f"--variable chooses an array in an .npz file, and {path} is not one.")
    if suffix == ".csv":
        return _read_csv(path, header, labels, wanted, corner)
    if labels is None:
        return _read_arrays(path, variable)
    if suffix == ".npy":
        raise ValueError(f"{path} is one array, with no place for --labels. Use an .npz or a CSV.")
    data, notes, _ = _read_arrays(path, variable)
    if notes[0] == f"array {labels}":
        raise ValueError(f"{labels} in {path} is the data. Name another array with --labels.")
    classes = np.asarray(_read_arrays(path, labels, "--labels").data)
    return Reading(data, [*notes, f"labels from array {labels}"], classes)


def starts_with_names(path: Path) -> bool:
    """Whether a CSV's first line ends in text, or starts with the empty corner of a table."""
    first = _lines(path)[0][1] if path.is_file() else ["0"]
    return _number(first[-1] or first[0]) is None or first[0].lower() in ("", "row")


def _read_arrays(path: Path, variable: str | None, flag: str = "--variable") -> Reading:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return Reading(content, [])
            names = content.files
            name = variable or (names[0] if len(names) == 1 else "X")
            data = np.asarray(content[name]) if name in names else None
            labels = _column_names(content)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"Cannot read {path}: it is damaged, is not NumPy's, or holds Python objects, which "
            "are never loaded. Save an array of numbers with numpy.save or numpy.savez."
        ) from error
    if data is None:
        raise ValueError(
            f"{path} has no array {name!r}. Choose one with {flag}: {', '.join(names)}."
        )
    if labels is not None and data.ndim == 2 and labels.shape == data.shape[1:]:
        frame = pd.DataFrame(data, columns=labels.astype(str))
        return Reading(frame, [f"array {name}", "columns named by feature_names"])
    return Reading(data, [f"array {name}"])


def _column_names(content: np.lib.npyio.NpzFile) -> np.ndarray | None:
    try:
        return np.asarray(content["feature_names"])
    except (KeyError, ValueError):  # absent, or pickled
        return None


def _read_csv(
    path: Path, header: bool | None, labels: str | None, wanted: list[str] | None, corner: str
) -> Reading:
    lines, notes = _lines(path), []
    while all(len(cells) > 1 and cells[-1] == "" for _, cells in lines):
        lines = [(number, cells[:-1]) for number, cells in lines]
        notes = ["the comma that ends each line is ignored"]
    first = lines[0][1]
    if re.fullmatch(r"(grand )?(total|sum)s?:?", lines[-1][1][0].lower()):
        raise ValueError(f"Line {lines[-1][0]} of {path} looks like totals. Remove or rename it.")
    if labels is not None and labels not in first:
        labels = next((name for name in first if name.casefold() == labels.casefold()), labels)
    aside = [] if labels is None else [_label_column(path, first, labels, header)]
    if header is not False and wanted and set(wanted) < set(first):
        header = header or not all(name.isdecimal() for name in wanted) or None
    if header is None and aside and first[aside[0]] == labels and not labels.isdecimal():
        header = True
    if header is None:
        header = _has_header(path, [_without(cells, aside) for _, cells in lines])
    body = lines[1:] if header else lines
    if not body:
        raise ValueError(f"{path} has one line, read as a header, and no rows. Give some data.")
    for number, cells in body:
        if len(cells) != len(first):
            raise ValueError(
                f"Line {number} of {path} has {len(cells)} values, but line {lines[0][0]} has "
                f"{len(first)}. Give every line the same number, separated by commas, with no "
                "title above the header."
            )
    classes = _classes([cells[aside[0]] for _, cells in body]) if aside else None
    if aside:
        notes += [f"labels from column {repr(first[aside[0]]) if header else aside[0] + 1}"]
    if header and wanted and set(wanted) <= set(first):
        names = [cells[0] for _, cells in body]
        distinct = len(set(names)) == len(names)  # then the first column may name the rows
        spare = [i for i, name in enumerate(first) if name not in wanted and (i or not distinct)]
        notes += [
            f"column {first[i]!r} is not the fit's, and is set aside"
            for i in spare
            if i not in aside
        ]
        aside += spare
    places = _without(list(range(1, len(first) + 1)), aside)
    first, body = _without(first, aside), [(n, _without(cells, aside)) for n, cells in body]
    if not first:
        raise ValueError(f"{path} has no columns but its labels. Give some data.")
    names = [cells[0] for _, cells in body]
    unnamed = header and first[0].lower() in ("", corner)
    named = len(first) > 1 and (unnamed or all(_number(name) is None for name in names))
    values = np.empty((len(body), len(first) - named))
    for row, (number, cells) in zip(values, body, strict=True):
        parsed = [_number(cell) for cell in cells[named:]]
        if None in parsed:
            column = parsed.index(None) + named
            name = repr(first[column]) if header else places[column]
            raise ValueError(
                f"Line {number} of {path} holds {cells[column]!r} in column {name}, which is not "
                "a number. Write numbers with a decimal point and no grouping, leave missing "
                "values empty, and remove columns of text."
            )
        row[:] = parsed
    notes += ["line 1 is the header" if header else "no header"]
    notes += ["the first column names the rows"] * named
    if empty := np.isnan(values).all(1).sum():
        notes += [f"rows with no values, kept as all missing: {empty}"]
    index, columns = names if named else None, first[named:] if header else None
    table = pd.DataFrame(values, index, columns) if header or named else values
    return Reading(table, notes, classes)


def _label_column(path: Path, first: list[str], labels: str, header: bool | None) -> int:
    """The column with this name, or else with this number, counting from 1."""
    if header is not False and first.count(labels) > 1 and not labels.isdecimal():
        raise ValueError(f"{path} has two columns named {labels!r}. Rename one.")
    if labels in first and (header or (header is None and not labels.isdecimal())):
        return first.index(labels)
    if labels.isdecimal() and 1 <= int(labels) <= len(first):
        return int(labels) - 1
    listed = ", ".join(first[:12]) + ", ..." * (len(first) > 12)
    raise ValueError(
        f"{path} has no column {labels!r}. Give --labels a name from its first line ({listed}), "
        f"or a number from 1 to {len(first)}."
    )


def _classes(cells: list[str]) -> np.ndarray:
    """Labels as they were written, with None for a gap. 1 and 1.0 are the same."""
    labels = np.array([None if cell.lower() in _GAPS else cell for cell in cells], object)
    plain = [label and re.sub(r"^([+-]?\d+)\.0*$", r"\1", label) for label in labels]
    spellings: dict[str, str] = {}
    for label in filter(None, plain):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            warnings.warn(
                f"The labels {other!r} and {label!r} differ only in letter case, and are taken as "
                "two classes. If they are one, spell them alike.",
                stacklevel=2,
            )
            break
    return np.array(plain, object)


def _without(cells: list[T], places: list[int]) -> list[T]:
    return [cell for i, cell in enumerate(cells) if i not in places] if places else cells


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    """Each line that is not blank, with its number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        reader = csv.reader(io.StringIO(text), strict=True, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except csv.Error as error:
        raise ValueError(
            f"Line {reader.line_num} of {path} is not plain CSV ({error}). Save it with commas "
            "between the values."
        ) from error
    filled = [i for i, (_, cells) in enumerate(lines) if cells]
    if all(len(cells) <= 1 for _, cells in lines) and filled:  # one column: a blank is a gap
        lines = [(number, cells or [""]) for number, cells in lines[filled[0] : filled[-1] + 1]]
    else:
        lines = [(number, cells) for number, cells in lines if cells not in ([], [""])]
    if not lines:
        raise ValueError(f"{path} is empty. Give a file with at least one row.")
    first = lines[0][1]
    if "\0" in text or (len(first) == 1 and re.search(r"[;\t|]", first[0])):
        raise ValueError(f"{path} is not comma-separated UTF-8 text. Save it as plain CSV.")
    return lines


def _has_header(path: Path, rows: list[list[str]]) -> bool:
    first, below = rows[0], [row[0] for row in rows[1:]]
    names = first[1:] or first  # the first column may name the rows
    text = sum(_number(cell) is None for cell in names)
    if 2 * text > len(names):
        return True
    # Anything short of that might be data with a typing mistake, or columns named by numbers.
    words_below = any(_number(cell) is None for cell in below)
    doubtful = (
        text > 0
        or (_number(first[0]) is None and not words_below)
        or (first[0] == "" and (words_below or _counts_off(below)))
        or (_counts_off(first[_number(first[0]) is None :]) and first not in rows[1:])
    )
    if doubtful:
        raise ValueError(
            f"Line 1 of {path} could be column names or data. Say which: --header or --no-header."
        )
    return False


def _counts_off(cells: list[str]) -> bool:
    """Whether cells run 0, 1, 2 or 2001, 2002, 2003, as numbered rows and columns do."""
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    return all(int(b) == int(a) + 1 for a, b in itertools.pairwise(cells))


def _number(cell: str) -> float | None:
    """A cell's value, NaN for a gap, or None for text."""
    cell = cell.lower()
    if cell in _GAPS:
        return np.nan
    return float(cell) if _NUMBER.fullmatch(cell) else _TRUTHS.get(cell)
