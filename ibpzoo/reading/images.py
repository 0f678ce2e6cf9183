"""A folder of images, with a row for each file."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from PIL import ExifTags, Image, ImageOps

from .. import memory
from ..observations import Axes
from .request import Reading, Request, Unreadable, Weighty, listed

SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".pbm", ".ppm"
_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_CLUTTER = "thumbs.db", "desktop.ini", "__macosx"
_SMALLER = "Make the images smaller, or give fewer."


def read_images(ask: Request) -> Reading:
    """Every image in a folder or, if it has none, in the folders within it."""
    entries = _entries(ask.path)
    within = [own for e in entries if e.is_dir() for own in _entries(e)]
    if not (loose := list(filter(_is_image, entries))):
        entries = within + [entry for entry in entries if not entry.is_dir()]
    elif sum(map(_is_image, within)) > len(loose):
        raise Unreadable(
            f"{ask.path} has images in its folders, and also beside them, such as {loose[0].name}. "
            "Move those away, or into a folder."
        )
    files = [entry for entry in entries if _is_image(entry)]
    if not files:
        raise Unreadable(f"{ask.path} is a folder with no images. Give it PNG or JPEG files.")
    names = [_name(file, ask.path) for file in files]
    (width, height), deep, plain = _common_form(ask, files)
    grey = plain or ask.threshold is not None
    shape = len(files), height, width, 1 if grey else 3
    job = f"Reading {len(files):,} images of {height:,} x {width:,} from {ask.path}"
    memory.require(height * width * (10 * shape[0] * shape[3] + 16), job, _SMALLER)

    values = np.empty(shape, np.float32)
    for own, file in zip(values, files, strict=True):
        with _opened(ask, file) as image:
            own[:] = np.atleast_3d(_pixels(ImageOps.exif_transpose(image), deep, grey))
    notes = [f"{'16-bit ' * deep}images, named by file"]
    if all((own == own[..., :1]).all() for own in values):
        values = np.ascontiguousarray(values[..., 0])
    if others := [_name(entry, ask.path) for entry in entries if not _is_image(entry)]:
        notes += [Weighty(f"set aside, as not images: {listed(others, 4)}")]
    if not np.ptp(values):
        notes += [Weighty("every pixel is the same (what is transparent counts as white)")]
    labels = None
    if ask.labels is not None:
        if ask.labels != "folder" or files[0].parent == ask.path:
            raise Unreadable(
                f"To label the images in {ask.path}, put each class in a folder within it, and "
                f"give {ask.flag('labels', 'folder')}."
            )
        labels = np.array([name.partition("/")[0] for name in names], object)
        notes += ["labels from the folders' names"]
    data = xr.DataArray(values, {"row": np.array(names)}, Axes.plain(values.shape).dims)
    return Reading(data, notes, labels)


def _entries(folder: Path) -> list[Path]:
    """What a person would see in it, with 2 before 10."""

    def order(entry: Path) -> tuple[list[Any], str]:
        parts = re.split(r"(\d+)", entry.stem.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], entry.name

    seen = (e for e in folder.iterdir() if e.name[0] != "." and e.name.lower() not in _CLUTTER)
    return sorted(seen, key=order)


def _is_image(entry: Path) -> bool:
    return entry.suffix.lower() in SUFFIXES and entry.is_file()


def _name(file: Path, folder: Path) -> str:
    return os.fsencode(file.relative_to(folder).as_posix()).decode(errors="backslashreplace")


@contextlib.contextmanager
def _opened(ask: Request, file: Path) -> Iterator[Any]:
    with dataclasses.replace(ask, path=file).opening("an image"):
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=_FORMATS)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            pixels = int(re.findall(r"\d+", str(error))[0])
            raise memory.TooLarge(
                f"{file} has {pixels:,} pixels, which would take {memory.amount(4 * pixels)} of "
                f"memory for each channel. The limit is {Image.MAX_IMAGE_PIXELS:,}. {_SMALLER}"
            ) from error
        with image:
            yield image


def _common_form(ask: Request, files: list[Path]) -> tuple[tuple[int, int], bool, bool]:
    """From the headers alone: the size as shown, and whether all are deep, and all grey."""
    forms, grey = {}, True
    for file in files:
        with _opened(ask, file) as image:
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
                raise Unreadable(f"{file} has several frames. Save each as a file of its own.")
            # Asking a PNG for its EXIF would decode it, so ask as its base class does.
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            forms[file] = image.size[:: -1 if turned else 1], image.mode[0] in "IF"
            grey &= image.mode[0] in "1LIF"
    usual = collections.Counter(forms.values()).most_common(1)[0][0]
    if odd := next((file for file in files if forms[file] != usual), None):
        like = next(file for file in files if forms[file] == usual)
        a, b = (f"{w} wide and {h} high" + ", in 16 bits" * d for (w, h), d in (forms[odd], usual))
        raise Unreadable(
            f"{odd} is {a}, but {like.name} is {b}. Give every image the same size and depth."
        )
    return *usual, grey


def _pixels(image: Any, deep: bool, grey: bool) -> np.ndarray:
    if deep:
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if grey else "RGB"))
