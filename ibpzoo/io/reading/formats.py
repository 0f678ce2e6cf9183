"""Which reader a path needs. A file is known by how it begins, as suffixes are often wrong."""

from __future__ import annotations

import dataclasses
import gzip
import re
import zipfile
from typing import Any

import numpy as np

from ibpzoo.data.mutation_types import classes_of
from ibpzoo.io.reading.images import SUFFIXES, TIFF, read_images
from ibpzoo.io.reading.layout import table_in
from ibpzoo.io.reading.matlab import matlab_variables
from ibpzoo.io.reading.mutation_tables import mutation_types_in
from ibpzoo.io.reading.recordings import read_edf, read_film, read_sound, read_wfdb
from ibpzoo.io.reading.request import KNOWN, Layout, Reading, Request, Unreadable
from ibpzoo.io.reading.shaping import finished, rearranged
from ibpzoo.io.reading.single_cell import matrix_in, read_hdf5, read_matrix
from ibpzoo.io.reading.table import Dropped, interpret
from ibpzoo.io.reading.text import GZIP, Guess, read_text
from ibpzoo.io.reading.typed_tables import read_typed
from ibpzoo.io.reading.variables import choose, npz_variables, read_npy
from ibpzoo.io.reading.workbooks import read_workbook
from ibpzoo.system.files import existing

_BEGINNINGS = {
    rb"\x93NUMPY": ".npy",
    rb"MATLAB (5\.0|7\.3)": ".mat",
    rb"\x89HDF": ".h5",
    rb"PAR1\x15": ".parquet",
    rb"ARROW1": ".arrow",
    rb"\xd0\xcf\x11\xe0": ".xls",
    rb"<stata_dta>|[n-s][\x01\x02]\x01\x00": ".dta",
    rb"\$FL[23]": ".sav",
    rb"(?s).{0,200}SPSS PORT FILE": ".por",
    rb"\x00{12}\xc2\xea\x81`": ".sas7bdat",
    rb"HEADER RECORD\*{7}LIB": ".xpt",
    rb"(?i)%%MatrixMarket": ".mtx",
    rb"(?i)(\xef\xbb\xbf)?(\s|%.*\n)*+@relation\s": ".arff",
    rb"(?s)GIF8[79]a|\x89PNG|\xff\xd8\xff|RIFF....WEBP|" + TIFF: ".tif",
    rb"(?s)(RIFF|RF64)....WAVE|fLaC[\x00\x80]|OggS\x00|FORM....AIF|ID3[\x02-\x04]": ".wav",
    rb"(?s)(0 {7}|\xffBIOSEMI).{160}\d\d\.\d\d\.": ".edf",
    rb"(?s)\x00...ftyp|RIFF....AVI |\x1a\x45\xdf\xa3": ".mp4",
    rb"(?i)\s*<(\?xml|!doctype|html|table)|%PDF": "",
}
"""For each pattern of first bytes, the format's usual suffix, or "" for one that is refused."""

_TYPED = ".parquet", ".arrow", ".dta", ".sav", ".por", ".sas7bdat", ".xpt", ".arff"
_RECORDED = {".wav": read_sound, ".edf": read_edf, ".hea": read_wfdb, ".mp4": read_film}
_OF_TABLES = "sheet", "skip", "decimal", "separator", "keep"
"""The options that mean something only for a table."""


def load(ask: Request) -> Reading:
    """Read the file or folder ``ask.path`` with its format's reader, and apply the options.

    An option that means nothing for that format is refused.
    """
    form = (".mtx" if matrix_in(ask.path) else "folder") if ask.path.is_dir() else format_of(ask)
    if form in _RECORDED:
        ask.refuse(
            "a recording or a film", "variable", "transpose", "header", "labels", *_OF_TABLES
        )
        return finished(_RECORDED[form](ask), ask)
    if form in ("folder", ".tif"):
        kind = "a folder" if form == "folder" else "an image"
        ask.refuse(kind, "variable", "transpose", "header", *_OF_TABLES)
        ask = dataclasses.replace(ask, transpose=False)  # it may be a fit's, for other files
        reading = read_images(ask)
    elif form in (".npy", ".mtx", ".h5"):
        ask.refuse("a single array", *["variable"] * (form == ".npy"), *_OF_TABLES)
        reading = {".npy": read_npy, ".mtx": read_matrix, ".h5": read_hdf5}[form](ask)
    elif form in (".npz", ".mat"):
        ask.refuse("a file of arrays", *_OF_TABLES)
        with (npz_variables if form == ".npz" else matlab_variables)(ask) as variables:
            reading = choose(variables, ask)
    else:
        return _load_table(ask, form)
    return finished(rearranged(reading, ask), ask)


@np.errstate(invalid="ignore")  # an infinite cell is for the fit to refuse
def _load_table(ask: Request, form: str) -> Reading:
    """Read a table from text, a workbook or a file with typed columns, and apply the options.

    ``form`` is the format's usual suffix, such as ".csv" for any text.
    """
    ask.refuse("a table", "variable", *["sheet"] * (form not in (".xls", ".xlsx")))
    index: Any = None
    notes: list[str] = []
    cut = ask.threshold is not None
    if ask.categories is None and (ask.transpose or ask.shape or ask.invert or cut):
        ask = dataclasses.replace(ask, categories=False)  # those options need numbers
    try:
        if form in _TYPED:
            ask.refuse("Parquet" if form == ".parquet" else f"a {form} file", "header", "skip")
            table, index = read_typed(ask, form)
        else:
            grid, notes = read_text(ask) if form == ".csv" else read_workbook(ask, form == ".xls")
            table, more = table_in(grid, ask)
            notes += more
            del grid
        # Columns are chosen from the table as it will be, so after any transposing.
        whole = dataclasses.replace(ask, labels=None, drop=(), known=(), layout=Layout())
        # A fit whose columns are samples was made from such a table as it stood.
        is_turned = ask.transpose or not ask.known or classes_of(ask.known)
        if is_turned and (types := mutation_types_in(table, index)):
            ask = dataclasses.replace(ask, transpose=True)
            whole = dataclasses.replace(whole, transpose=True, categories=False, drop=types.columns)
            index = types.names
            notes += ["its lines are types of mutation"]
        reading = interpret(table, whole if ask.transpose else ask, index)
        if whole.drop:  # those columns have become the names, and so nothing was lost
            kept = [note for note in reading.notes if not isinstance(note, Dropped)]
            reading = reading._replace(notes=kept)
    except Unreadable as error:  # a wrong encoding shows as any other fault
        if guess := next((note for note in notes if isinstance(note, Guess)), None):
            raise Unreadable(f"{error} The file was {guess}.") from error
        raise
    reading = reading._replace(notes=notes + reading.notes)
    if ask.transpose:
        reading = rearranged(reading._replace(layout=Layout()), ask)
    return finished(reading, ask)


def format_of(ask: Request) -> str:
    """Detect a file's format from its first bytes, or else its name, as that format's usual suffix.

    All tables of text are ".csv", and all images ".tif". A format that cannot be read is refused.
    """
    with existing(ask.path).open("rb") as file:
        start = file.read(2**16)
        suffix = ask.path.suffix.lower()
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
    elif form is None and suffix in (".npy", ".npz", ".mat", ".xlsx", ".mtx", *_TYPED, *_RECORDED):
        if start.startswith(b"\x80"):
            raise Unreadable(
                f"{ask.path} is a pickle of Python objects, which are never loaded. Save an array "
                "of numbers with numpy.save."
            )
        form = suffix  # its reader will say what is wrong
    elif form is None and suffix == ".dat" and ask.path.with_suffix(".hea").exists():
        form = ".hea"
    elif form is None and suffix == ".mp3":
        form = ".wav"
    elif form is None:
        markup = suffix == ".json" or (suffix == ".xls" and start.lstrip().startswith(b"<"))
        form = ".tif" if suffix in SUFFIXES else ".csv" * (not markup)
    if not form:
        raise Unreadable(f"Cannot read {ask.path}. Give the data as {KNOWN}.")
    return form
