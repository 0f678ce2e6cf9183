"""A folder of images, or an image of many frames, with a row for each frame."""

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
from PIL import Image

from ibpzoo.data.observations import Axes, listed
from ibpzoo.io.reading.pixels import form_of, pixels_of
from ibpzoo.io.reading.request import Reading, Request, SetAside, Unreadable, Weighty
from ibpzoo.system import memory

SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".pbm", ".ppm"
_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_CLUTTER = "thumbs.db", "desktop.ini", "__macosx"
_SMALLER = "Make the images smaller, or give fewer."


def read_images(ask: Request) -> Reading:
    """Each frame of one file, or of every image in a folder or else in the folders within it."""
    folder = ask.path.is_dir()
    entries = _listing(ask) if folder else [ask.path]
    files = [entry for entry in entries if not folder or _is_image(entry)]
    if not files:
        raise Unreadable(f"{ask.path} is a folder with no images. Give it PNG or JPEG files.")
    (width, height), deep, plain, frames = _common_form(ask, files)
    if not folder and frames == [1]:
        raise Unreadable(f"{ask.path} is one image. Give the folder that holds them all.")
    grey = plain or ask.threshold is not None
    shape = sum(frames), height, width, 1 if grey else 3
    job = f"Reading {shape[0]:,} images of {height:,} x {width:,} from {ask.path}"
    memory.require(height * width * (10 * shape[0] * shape[3] + 16), job, _SMALLER)

    values = np.empty(shape, np.float32)
    rows = iter(values)
    for file, count in zip(files, frames, strict=True):
        with _opened(ask, file) as image:
            for frame in range(count):
                image.seek(frame)
                next(rows)[:] = np.atleast_3d(pixels_of(image, file, grey))
    notes = [f"{'16-bit ' * deep}images, {'named by file' if folder else 'one for each frame'}"]
    if all(np.array_equal(own, own[..., [0] * shape[3]], equal_nan=True) for own in values):
        values = np.ascontiguousarray(values[..., 0])
    if others := [_name(entry, ask.path) for entry in entries if folder and not _is_image(entry)]:
        notes += [SetAside(f"set aside, as not images: {listed(others, 4)}")]
    if not np.ptp(values):
        notes += [Weighty("every pixel is the same (what is transparent counts as white)")]
    if ask.labels is not None and (
        ask.labels != "folder" or ask.path in (files[0], files[0].parent)
    ):
        raise Unreadable(
            f"To label the images in {ask.path}, put each class in a folder within it, and "
            f"give {ask.flag('labels', 'folder')}."
        )
    if not folder:
        return Reading(values, notes)
    names = [
        _name(file, ask.path) + f" frame {frame + 1}" * (count > 1)
        for file, count in zip(files, frames, strict=True)
        for frame in range(count)
    ]
    data = xr.DataArray(values, {"row": np.array(names)}, Axes.plain(values.shape).dims)
    if ask.labels is None:
        return Reading(data, notes)
    labels = np.array([name.partition("/")[0] for name in names], object)
    return Reading(data, [*notes, "labels from the folders' names"], labels)


def _listing(ask: Request) -> list[Path]:
    """What is in a folder or, if that has no image, in the folders within it."""
    entries = _entries(ask.path)
    within = [own for e in entries if e.is_dir() for own in _entries(e)]
    if not (loose := list(filter(_is_image, entries))):
        return within + [entry for entry in entries if not entry.is_dir()]
    if sum(map(_is_image, within)) > len(loose):
        raise Unreadable(
            f"{ask.path} has images in its folders, and also beside them, such as {loose[0].name}. "
            "Move those away, or into a folder."
        )
    return entries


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
    with dataclasses.replace(ask, path=file).opening("an image"), file.open("rb") as stream:
        # Given a name, Pillow would map the file, and scramble a TIFF that is shown turned.
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                image = Image.open(stream, formats=_FORMATS)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            pixels = int(re.findall(r"\d+", str(error))[0])
            raise memory.TooLarge(
                f"{file} has {pixels:,} pixels, which would take {memory.amount(4 * pixels)} of "
                f"memory for each channel. The limit is {Image.MAX_IMAGE_PIXELS:,}. {_SMALLER}"
            ) from error
        with image:
            yield image


def _common_form(ask: Request, files: list[Path]) -> tuple[tuple[int, int], bool, bool, list[int]]:
    """From the headers: the size as shown, whether all are deep and all grey, and each's frames."""
    forms, grey, frames = {}, True, []
    for file in files:
        with _opened(ask, file) as image:
            frames.append(1 if image.format == "MPO" else getattr(image, "n_frames", 1))
            # Only a TIFF's frames can differ, and only there is seeking one cheap.
            for frame in range(frames[-1] if image.format == "TIFF" else 1):
                image.seek(frame)
                forms[f"{file}" + f" (frame {frame + 1})" * (frame > 0)] = form_of(image)
                grey &= image.mode[0] in "1LIF" and (image.format == "TIFF" or frames[-1] == 1)
    usual = collections.Counter(forms.values()).most_common(1)[0][0]
    if odd := next((name for name in forms if forms[name] != usual), None):
        like = Path(next(name for name in forms if forms[name] == usual))
        a, b = (f"{w} wide and {h} high" + ", in 16 bits" * d for (w, h), d in (forms[odd], usual))
        raise Unreadable(
            f"{odd} is {a}, but {like.name} is {b}. Give every image the same size and depth."
        )
    return *usual, grey, frames
