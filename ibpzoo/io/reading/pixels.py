"""The frames of an image that is no TIFF, as a viewer shows them and with all of their bits."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageSequence


class Form(NamedTuple):
    """The size, depth and number of an image's frames as they are shown, known from its header."""

    height: int
    width: int
    channels: int
    deep: bool
    """Whether a value has over 8 bits."""
    frames: int


def form_of(image: Any) -> Form:
    """The size, channels, depth and frame count of an image that Pillow has opened, not decoded."""
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    height, width = image.size if _orientation(image) > 4 else image.size[::-1]
    grey = image.mode[0] in "1LIF" and frames == 1
    deep = image.mode[0] in "IF" or _is_deep_png(image)
    return Form(height, width, 1 if grey else 3, deep, frames)


def frames_of(image: Any, file: Path) -> np.ndarray:
    """Decode an image as (frames, height, width, channels), upright and with transparency on white.

    ``image`` is Pillow's opened image. ``file`` is its path, which is read again for a 16-bit PNG
    of several channels.
    """
    form = form_of(image)
    if _is_deep_png(image):  # Pillow would keep only 8 bits of each channel
        import imagecodecs

        values = imagecodecs.png_decode(file.read_bytes())[None]
        values = flattened(values, 65535) if values.shape[-1] in (2, 4) else values
    else:
        frames = zip(range(form.frames), ImageSequence.Iterator(image), strict=False)
        values = np.stack([_shown(frame, form.channels) for _, frame in frames])
    return turned(values, _orientation(image))


def flattened(values: np.ndarray, white: float, premultiplied: bool = False) -> np.ndarray:
    """Lay pixels whose last channel is their opacity on white, and drop that channel.

    Args:
        values: (..., channels), with the opacity last.
        white: the value of white, and of full opacity, such as 255.
        premultiplied: whether the colours are already multiplied by the opacity.
    """
    opacity = values[..., -1:] / np.float32(white)
    return values[..., :-1] * (1 if premultiplied else opacity) + white * (1 - opacity)


def turned(frames: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and flip (frames, height, width, channels) as an EXIF orientation, 1 to 8, says."""
    frames = frames.swapaxes(1, 2) if orientation > 4 else frames
    down, across = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return frames[:, ::down, ::across]


def _shown(frame: Any, channels: int) -> np.ndarray:
    """Decode one Pillow frame as (height, width, channels), with anything transparent on white.

    ``channels`` is 1 for grey or 3 for RGB. Frames of wide integers or floats keep their values.
    """
    if frame.mode[0] in "IF":
        return np.atleast_3d(frame)
    if frame.has_transparency_data:
        frame = Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame.convert("RGBA"))
    return np.atleast_3d(frame.convert("L" if channels == 1 else "RGB"))


def _orientation(image: Any) -> int:
    """A Pillow image's EXIF orientation, from 1 to 8. It is 1, upright, if there is no tag."""
    # Asking a PNG for its EXIF would decode it, so ask as its base class does.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _is_deep_png(image: Any) -> bool:
    """Whether a Pillow image is a 16-bit PNG of several channels, which Pillow cuts to 8 bits."""
    several = image.format == "PNG" and len(image.getbands()) > 1
    return several and any(";16" in str(tile[3]) for tile in image.tile)
