"""One frame of an image, as a viewer shows it and with all of its bits."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

_LUMA = np.array([0.299, 0.587, 0.114])


def form_of(image: Any) -> tuple[tuple[int, int], bool]:
    """From the header alone: its width and height as shown, and whether it has over 8 bits."""
    size = image.size
    if image.format == "TIFF":  # whether Pillow has turned its size depends on the version
        size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    turned = _orientation(image) in (5, 6, 7, 8)
    return size[:: -1 if turned else 1], image.mode[0] in "IF" or _has_deep_channels(image)


def pixels_of(image: Any, file: Path, grey: bool) -> np.ndarray:
    """(height, width) if it is grey or is to be made so, and otherwise (height, width, 3)."""
    if _has_deep_channels(image):
        return _deep_channels(image, file, grey)
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if grey else "RGB"))


def _orientation(image: Any) -> int:
    # Asking a PNG for its EXIF would decode it, so ask as its base class does.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _has_deep_channels(image: Any) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow would keep only 8."""
    if image.format == "TIFF":
        return image.mode[:3] == "RGB" and 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    several = image.format == "PNG" and len(image.getbands()) > 1
    return several and any(";16" in str(tile[3]) for tile in image.tile)


def _deep_channels(image: Any, file: Path, grey: bool) -> np.ndarray:
    if image.format == "PNG":
        import png

        width, height, lines, _ = png.Reader(bytes=file.read_bytes()).asRGBA()
        values = np.array(list(lines), float).reshape(height, width, 4)
    else:
        import tifffile

        with tifffile.TiffFile(file) as tiff:
            page = tiff.pages[image.tell()]
            values = np.moveaxis(page.asarray().astype(float), page.axes.index("S"), -1)
    opacity = values[..., 3:4] / 65535 if values.shape[-1] > 3 else 1
    values = values[..., :3] * opacity + 65535 * (1 - opacity)
    # The same turn, made by Pillow on the pixels' numbers.
    numbers = Image.fromarray(np.arange(values[..., 0].size, dtype="i4").reshape(values.shape[:2]))
    numbers.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    values = values.reshape(-1, 3)[np.asarray(ImageOps.exif_transpose(numbers))]
    return values @ _LUMA if grey else values
