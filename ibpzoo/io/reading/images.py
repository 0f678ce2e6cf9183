"""A folder of images, or an image of many frames, with a row for each frame."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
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
from ibpzoo.io.reading.pixels import Form, form_of, frames_of
from ibpzoo.io.reading.request import Reading, Request, SetAside, Unreadable, Weighty
from ibpzoo.io.reading.tiffs import tiff_forms, tiff_frames
from ibpzoo.system import memory

SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".pbm", ".ppm"
_FORMATS = "PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM"
TIFF = rb"II[*+]\x00|MM\x00[*+]"
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CLUTTER = "thumbs.db", "desktop.ini", "__macosx"
_SMALLER = "Make the images smaller, or give fewer."


def read_images(ask: Request) -> Reading:
    """Each frame of one file, or of every image in a folder or else in the folders within it."""
    folder = ask.path.is_dir()
    entries = _listing(ask) if folder else [ask.path]
    files = [entry for entry in entries if not folder or _is_image(entry)]
    if not files:
        raise Unreadable(f"{ask.path} is a folder with no images. Give it PNG or JPEG files.")
    forms = _common_form(ask, files)
    frames = [form.frames for form in forms]
    channels = max(form.channels for form in forms)
    if not folder and frames == [1]:
        raise Unreadable(f"{ask.path} is one image. Give the folder that holds them all.")
    height, width, _, deep, _ = forms[0]
    job = f"Reading {sum(frames):,} images of {height:,} x {width:,} from {ask.path}"
    memory.require(height * width * channels * (10 * sum(frames) + 16 * max(frames)), job, _SMALLER)

    values = np.empty((sum(frames), height, width, channels), np.float32)
    for file, end, count in zip(files, np.cumsum(frames), frames, strict=True):
        with _opened(ask, file) as image:
            found = tiff_frames(file) if image is None else frames_of(image, file)
        if found.itemsize >= 4 and found.dtype != np.float32:  # float32 would round these
            values = values.astype(np.float64, copy=False)
        values[end - count : end] = found
    values = without_equal_channels(values, ask.threshold is not None)
    notes = [f"{'16-bit ' * deep}images, {'named by file' if folder else 'one for each frame'}"]
    if others := [_name(entry, ask.path) for entry in entries if folder and not _is_image(entry)]:
        notes += [SetAside(f"set aside, as not images: {len(others)} ({listed(others, 4)!r})")]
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


def without_equal_channels(values: np.ndarray, grey: bool) -> np.ndarray:
    """(frames, height, width, channels), less its last axis if it is grey or is to be made so."""
    first = [0] * values.shape[3]
    if all(np.array_equal(frame, frame[..., first], equal_nan=True) for frame in values):
        return np.ascontiguousarray(values[..., 0])
    return values @ _LUMA if grey and values.shape[3] == 3 else values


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
    """Pillow's image, or None for a TIFF. A fault in reading it is reported by the file's name."""
    with dataclasses.replace(ask, path=file).opening("an image"), file.open("rb") as stream:
        if re.match(TIFF, stream.read(4)):
            yield None
            return
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                image = Image.open(stream, formats=_FORMATS)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise _too_large(file, int(re.findall(r"\d+", str(error))[0])) from error
        with image:
            yield image


def _too_large(file: Path, pixels: int) -> Exception:
    return memory.TooLarge(
        f"{file} has {pixels:,} pixels, which would take {memory.amount(4 * pixels)} of memory for "
        f"each channel. The limit is {Image.MAX_IMAGE_PIXELS:,}. {_SMALLER}"
    )


def _common_form(ask: Request, files: list[Path]) -> list[Form]:
    """Each file's form, from its headers. All the frames must have one size and depth."""
    forms = []
    sizes = {}
    for file in files:
        with _opened(ask, file) as image:
            series = tiff_forms(file) if image is None else [form_of(image)]
            forms.append(series[0]._replace(frames=sum(form.frames for form in series)))
        for number, (height, width, channels, deep, _) in enumerate(series):
            if height * width > (Image.MAX_IMAGE_PIXELS or math.inf):
                raise _too_large(file, height * width)
            more = ", in 16 bits" * deep + f", with {channels} channels" * (channels not in (1, 3))
            name = f"{file}" + f" (series {number + 1})" * (number > 0)
            sizes[name] = f"{width} wide and {height} high{more}"
    usual = collections.Counter(sizes.values()).most_common(1)[0][0]
    if odd := next((name for name in sizes if sizes[name] != usual), None):
        like = Path(next(name for name in sizes if sizes[name] == usual))
        raise Unreadable(
            f"{odd} is {sizes[odd]}, but {like.name} is {usual}. Give every image the same size "
            "and depth."
        )
    return forms
