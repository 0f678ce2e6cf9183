"""Which reader a path needs. A file is known by how it begins, as suffixes are often wrong."""

from __future__ import annotations

import dataclasses
import gzip
import re
import zipfile
from typing import Any

import numpy as np

from ibpzoo.io.reading.images import SUFFIXES, read_images
from ibpzoo.io.reading.layout import table_in
from ibpzoo.io.reading.matlab import matlab_variables
from ibpzoo.io.reading.request import KNOWN, Reading, Request, Unreadable
from ibpzoo.io.reading.shaping import finished, rearranged
from ibpzoo.io.reading.sparse import matrix_in, read_matrix_market
from ibpzoo.io.reading.table import interpret
from ibpzoo.io.reading.text import GZIP, Guess, read_text
from ibpzoo.io.reading.typed_tables import read_arff, read_parquet, read_spss, read_stata
from ibpzoo.io.reading.variables import choose, npz_variables, read_npy
from ibpzoo.io.reading.workbooks import read_workbook
from ibpzoo.system.files import existing

_BEGINNINGS = {
    rb"\x93NUMPY": ".npy",
    rb"MATLAB (5\.0|7\.3)": ".mat",
    rb"PAR1\x15": ".parquet",
    rb"\xd0\xcf\x11\xe0": ".xls",
    rb"<stata_dta>|[n-s][\x01\x02]\x01\x00": ".dta",
    rb"\$FL[23]": ".sav",
    rb"(?i)%%MatrixMarket": ".mtx",
    rb"(?i)(\xef\xbb\xbf)?(\s|%.*\n)*+@relation\s": ".arff",
    rb"GIF8[79]a|II[*+]\x00|MM\x00[*+]|\x89PNG|\xff\xd8\xff|RIFF....WEBP": ".tif",
    rb"(?i)\s*<(\?xml|!doctype|html|table)|%PDF": "",
}
_TYPED = {".parquet": read_parquet, ".dta": read_stata, ".sav": read_spss, ".arff": read_arff}


def load(ask: Request) -> Reading:
    """Read a file or a folder as asked."""
    form = (".mtx" if matrix_in(ask.path) else "folder") if ask.path.is_dir() else format_of(ask)
    if form in ("folder", ".tif"):
        kind = "a folder" if form == "folder" else "an image"
        ask.refuse(kind, "variable", "sheet", "transpose", "header", "skip", "decimal")
        reading = read_images(ask)
    elif form in (".npy", ".mtx"):
        ask.refuse("a single array", "variable", "sheet", "skip", "decimal")
        reading = (read_npy if form == ".npy" else read_matrix_market)(ask)
    elif form in (".npz", ".mat"):
        ask.refuse("a file of arrays", "sheet", "skip", "decimal")
        with (npz_variables if form == ".npz" else matlab_variables)(ask) as variables:
            reading = choose(variables, ask)
    else:
        return _load_table(ask, form)
    return finished(rearranged(reading, ask), ask)


@np.errstate(invalid="ignore")  # an infinite cell is for the fit to refuse
def _load_table(ask: Request, form: str) -> Reading:
    ask.refuse("a table", "variable", *["sheet"] * (form not in (".xls", ".xlsx")))
    index: Any = None
    notes: list[str] = []
    try:
        if form in _TYPED:
            ask.refuse("Parquet" if form == ".parquet" else f"a {form} file", "header", "skip")
            table, index = _TYPED[form](ask)
        else:
            grid, notes = read_text(ask) if form == ".csv" else read_workbook(ask, form == ".xls")
            table, more = table_in(grid, ask)
            notes += more
            del grid
        # Columns are chosen from the table as it will be, so after any transposing.
        whole = dataclasses.replace(ask, labels=None, drop=(), known=())
        reading = interpret(table, whole if ask.transpose else ask, index)
    except Unreadable as error:  # a wrong encoding shows as any other fault
        if guess := next((note for note in notes if isinstance(note, Guess)), None):
            raise Unreadable(f"{error} The file was {guess}.") from error
        raise
    reading = reading._replace(notes=notes + reading.notes)
    return finished(rearranged(reading, ask) if ask.transpose else reading, ask)


def format_of(ask: Request) -> str:
    """A file's usual suffix. All tables of text are ".csv", and all images ".tif"."""
    with existing(ask.path).open("rb") as file:
        start, suffix = file.read(2**16), ask.path.suffix.lower()
    if packed := start.startswith(GZIP):
        with ask.opening("gzip"), gzip.open(ask.path) as unpacked:
            start = unpacked.read(2**16)
    form = next((form for begins, form in _BEGINNINGS.items() if re.match(begins, start)), None)
    if packed:
        return form if form in (".mtx", ".arff") else ".csv"
    if start.startswith(b"PK\x03\x04"):
        with ask.opening("a zip archive"), zipfile.ZipFile(ask.path) as archive:
            names = archive.namelist()
        arrays = any(name.endswith(".npy") for name in names)
        form = ".xlsx" if "xl/workbook.xml" in names else ".npz" * arrays
    elif form is None and suffix in (".npy", ".npz", ".mat", ".xlsx", ".mtx", *_TYPED):
        if start.startswith(b"\x80"):
            raise Unreadable(
                f"{ask.path} is a pickle of Python objects, which are never loaded. Save an array "
                "of numbers with numpy.save."
            )
        form = suffix  # its reader will say what is wrong
    elif form is None:
        markup = suffix == ".json" or (suffix == ".xls" and start.lstrip().startswith(b"<"))
        form = ".tif" if suffix in SUFFIXES else ".csv" * (not markup)
    if not form:
        raise Unreadable(f"Cannot read {ask.path}. Give the data as {KNOWN}.")
    return form
