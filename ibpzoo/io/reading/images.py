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
"""The weights of red, green and blue in a shade of grey."""

_CLUTTER = "thumbs.db", "desktop.ini", "__macosx"
_SMALLER = "Make the images smaller, or give fewer."


def read_images(ask: Request) -> Reading:
    """Read images as data with a row for each frame.

    The path is one file of many frames, or a folder of images, or a folder of such folders. Rows
    from a folder are named by their files, and may be labelled by their folders.
    """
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
            pixels = tiff_frames(file) if image is None else frames_of(image, file)
        if pixels.itemsize >= 4 and pixels.dtype != np.float32:  # float32 would round these
            values = values.astype(np.float64, copy=False)
        values[end - count : end] = pixels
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
    """Drop the channel axis of (frames, height, width, channels) images if all channels are equal.

    If ``grey`` is true, colour images of three channels are converted to grey too. Any others are
    returned unchanged.
    """
    first = [0] * values.shape[3]
    if all(np.array_equal(frame, frame[..., first], equal_nan=True) for frame in values):
        return np.ascontiguousarray(values[..., 0])
    return values @ _LUMA if grey and values.shape[3] == 3 else values


def _listing(ask: Request) -> list[Path]:
    """List the entries in the folder ``ask.path`` or, if it has no image, in its subfolders too.

    A folder is refused if it has images of its own, and more of them in its subfolders.
    """
    entries = _entries(ask.path)
    within = [inner for entry in entries if entry.is_dir() for inner in _entries(entry)]
    if not (loose := list(filter(_is_image, entries))):
        return within + [entry for entry in entries if not entry.is_dir()]
    if sum(map(_is_image, within)) > len(loose):
        raise Unreadable(
            f"{ask.path} has images in its folders, and also beside them, such as {loose[0].name}. "
            "Move those away, or into a folder."
        )
    return entries


def _entries(folder: Path) -> list[Path]:
    """List a folder in natural order, with 2 before 10, without hidden files or system clutter."""

    def order(entry: Path) -> tuple[list[Any], str]:
        parts = re.split(r"(\d+)", entry.stem.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], entry.name

    seen = (
        entry
        for entry in folder.iterdir()
        if entry.name[0] != "." and entry.name.lower() not in _CLUTTER
    )
    return sorted(seen, key=order)


def _is_image(entry: Path) -> bool:
    """Whether a path is a file with the suffix of an image format that can be read."""
    return entry.suffix.lower() in SUFFIXES and entry.is_file()


def _name(file: Path, folder: Path) -> str:
    """A file's path relative to a folder, as text with forward slashes and bad bytes escaped."""
    return os.fsencode(file.relative_to(folder).as_posix()).decode(errors="backslashreplace")


@contextlib.contextmanager
def _opened(ask: Request, file: Path) -> Iterator[Any]:
    """Open an image file, and yield Pillow's undecoded image, or None for a TIFF.

    TIFFs have their own reader. A fault in reading within the block is reported by the file's name.
    """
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
    """The error, for the caller to raise, for an image with more pixels than Pillow's limit."""
    return memory.TooLarge(
        f"{file} has {pixels:,} pixels, which would take {memory.amount(4 * pixels)} of memory for "
        f"each channel. The limit is {Image.MAX_IMAGE_PIXELS:,}. {_SMALLER}"
    )


def _common_form(ask: Request, files: list[Path]) -> list[Form]:
    """Read each image file's size, channels, depth and count of frames from its headers.

    The files are refused unless all their frames have one size and depth. Grey and RGB may mix.
    """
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
