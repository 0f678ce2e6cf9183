"""Which reader a path needs. A file is known by how it begins, as suffixes are often wrong."""

from __future__ import annotations

import dataclasses
import zipfile

import scipy.sparse

from ..files import existing
from .images import SUFFIXES, read_images
from .layout import table_in
from .matlab import matlab_variables
from .parquet import read_parquet
from .request import Reading, Request, Unreadable
from .shaping import finished, rearranged
from .table import interpret
from .text import GZIP, read_text
from .variables import choose, npz_variables, read_npy
from .workbooks import read_workbook

_BEGINNINGS = {
    b"\x93NUMPY": ".npy",
    b"MATLAB 5.0": ".mat",
    b"MATLAB 7.3": ".mat",
    b"PAR1\x15": ".parquet",
    b"\xd0\xcf\x11\xe0": ".xls",
    GZIP: ".csv",
}
_TEXT = "", ".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".xls"
_KNOWN = "CSV or TSV (or .gz), .xlsx, .xls, .mat, .parquet, .npy, .npz, or a folder of images"


def load(ask: Request) -> Reading:
    """Read a file or a folder as asked."""
    layout = "header", "skip", "decimal"
    if ask.path.is_dir():
        ask.refuse("a folder", "variable", "sheet", "transpose", *layout)
        return finished(rearranged(read_images(ask), ask), ask)
    form = format_of(ask)
    if form == ".npy":
        ask.refuse("a single array", "variable", "sheet", "skip", "decimal")
        return finished(rearranged(read_npy(ask), ask), ask)
    if form in (".npz", ".mat"):
        ask.refuse("a file of arrays", "sheet", "skip", "decimal")
        with (npz_variables if form == ".npz" else matlab_variables)(ask) as variables:
            reading = choose(variables, ask)
        if scipy.sparse.issparse(matrix := reading.data):
            notes = ["sparse", *["transposed"] * ask.transpose]
            return Reading(matrix.T if ask.transpose else matrix, notes)
        return finished(rearranged(reading, ask), ask)

    ask.refuse("a table", "variable", *["sheet"] * (form in (".csv", ".parquet")))
    index = None
    notes = []
    if form == ".parquet":
        ask.refuse("Parquet", "header", "skip")
        table, index = read_parquet(ask)
    else:
        grid, notes = read_text(ask) if form == ".csv" else read_workbook(ask, form == ".xls")
        table, more = table_in(grid, ask)
        notes += more
        del grid
    # Columns are chosen from the table as it will be, so after any transposing.
    whole = dataclasses.replace(ask, labels=None, drop=(), known=())
    reading = interpret(table, whole if ask.transpose else ask, index)
    reading = reading._replace(notes=notes + reading.notes)
    return finished(rearranged(reading, ask) if ask.transpose else reading, ask)


def format_of(ask: Request) -> str:
    """A file's usual suffix. All text is ".csv"."""
    with existing(ask.path).open("rb") as file:
        start = file.read(512)
    suffix = ask.path.suffix.lower()
    if start.startswith(b"PK\x03\x04"):
        with ask.opening("a zip archive"), zipfile.ZipFile(ask.path) as archive:
            names = archive.namelist()
        if "xl/workbook.xml" in names:
            return ".xlsx"
        if any(name.endswith(".npy") for name in names):
            return ".npz"
    elif form := next((form for b, form in _BEGINNINGS.items() if start.startswith(b)), None):
        return form
    elif suffix in (".npy", ".npz", ".mat", ".parquet", ".xlsx"):
        if start.startswith(b"\x80"):
            raise Unreadable(
                f"{ask.path} is a pickle of Python objects, which are never loaded. Save an array "
                "of numbers with numpy.save."
            )
        return suffix  # its reader will say what is wrong
    elif suffix in _TEXT and not (suffix == ".xls" and start.lstrip().startswith(b"<")):
        return ".csv"
    if suffix in SUFFIXES:
        raise Unreadable(f"{ask.path} is one image. Give the folder that holds them all.")
    raise Unreadable(f"Cannot read {ask.path}. Give the data as {_KNOWN}.")
