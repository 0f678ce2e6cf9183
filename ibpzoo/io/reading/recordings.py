"""Sound, physiological recordings and films. A library reads each, and we label its axes."""

from __future__ import annotations

import numpy as np
import xarray as xr

from ibpzoo.data.observations import listed
from ibpzoo.io.reading.images import without_equal_channels
from ibpzoo.io.reading.request import Layout, Reading, Request, Unreadable
from ibpzoo.system import memory

MOST_VALUES = 2**30
"""A recording or a film may have this many values, which take 4 GiB."""

_FILM_FORMATS = "mov,mp4,matroska,webm,avi"
"""FFmpeg reads playlists too, which would have it open other files and addresses."""


def read_sound(ask: Request) -> Reading:
    """Read a WAV, FLAC, Ogg, AIFF or MP3 file as one row of samples, with full scale as 1."""
    soundfile = ask.library("soundfile", "sound", "recordings")
    with ask.opening("sound"), ask.path.open("rb") as file, soundfile.SoundFile(file) as sound:
        _check_size(ask, sound.frames * sound.channels)
        names = ["left", "right"] if sound.channels == 2 else [*map(str, range(sound.channels))]
        kept = _kept_channels(ask, names)
        samples = sound.read(dtype="float32", always_2d=True)[:, kept]
        return _recording(samples, sound.samplerate, names, kept)


def read_edf(ask: Request) -> Reading:
    """Read a European Data Format recording, or BioSemi's form, as one row in physical units.

    The channels that are kept must have the same sampling rate.
    """
    edfio = ask.library("edfio", "an EDF recording", "recordings")
    with ask.opening("an EDF recording"):
        _check_size(ask, ask.path.stat().st_size // 2)
        with ask.path.open("rb") as file:
            is_bdf = file.read(1) == b"\xff"
        all_signals = (edfio.read_bdf if is_bdf else edfio.read_edf)(ask.path).signals
        kept = _kept_channels(ask, names := [signal.label for signal in all_signals])
        signals = [all_signals[j] for j in kept]
        if len({signal.sampling_frequency for signal in signals}) > 1:
            rates = [f"{signal.label} at {signal.sampling_frequency:g} Hz" for signal in signals]
            raise Unreadable(
                f"The channels of {ask.path} have different rates: {listed(rates, 40)}. Keep those "
                f"of one rate, and leave out the others with {ask.flag('drop')}."
            )
        samples = np.stack([signal.data.astype(np.float32) for signal in signals], 1)
        return _recording(samples, signals[0].sampling_frequency, names, kept)


def read_wfdb(ask: Request) -> Reading:
    """Read a PhysioNet WFDB record as one row in physical units, from its header and signals."""
    wfdb = ask.library("wfdb", "a WFDB record", "recordings")
    with ask.opening("a WFDB record"):
        name = str(ask.path.resolve().with_suffix(""))
        header = wfdb.rdheader(name)
        stored = sum(
            (ask.path.parent / file).stat().st_size for file in {*getattr(header, "file_name", ())}
        )
        _check_size(ask, (header.sig_len or stored) * header.n_sig)
        record = wfdb.rdrecord(name, return_res=32)
        names = [str(label) for label in record.sig_name]
        kept = _kept_channels(ask, names)
        return _recording(record.p_signal[:, kept], record.fs, names, kept)


def read_film(ask: Request) -> Reading:
    """Read an MP4, QuickTime, Matroska, WebM or AVI film, with a row for each frame."""
    av = ask.library("av", "a film", "video")
    ask.refuse("a film", "drop")
    options = {"format_whitelist": _FILM_FORMATS}
    with ask.opening("a film"), ask.path.open("rb") as file, av.open(file, options=options) as film:
        stream = film.streams.video[0]
        frames = []
        free = memory.room()
        pixels = stream.codec_context.width * stream.codec_context.height
        _check_size(ask, 3 * pixels * stream.frames)
        for frame in film.decode(stream):  # the header need not say how many there are
            frames.append(np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90))
            _check_size(ask, len(frames) * frames[0].size, free)
        rate = float(stream.average_rate or 1)
    values = without_equal_channels(np.array(frames, np.float32), ask.threshold is not None)
    coords = {"time": np.arange(len(values)) / rate}
    dims = ("time", "y", "x", "channel")[: values.ndim]
    data = xr.DataArray(values, coords, dims, attrs={"sampling_rate": rate})
    return Reading(data, [f"a film at {rate:.4g} frames a second"])


def _recording(samples: np.ndarray, rate: float, names: list[str], kept: list[int]) -> Reading:
    """Lay out a recording as one row with its time in seconds, as a model with repeats takes it.

    The axes are (row, time) for one channel, and (row, y, time, channel) for several.

    Args:
        samples: (samples, kept channels).
        rate: samples a second.
        names: the names of all the file's channels.
        kept: the positions of the channels that ``samples`` has.
    """
    channels = [names[j] for j in kept]
    layout = Layout(len(names), Layout.keys(names, sorted({*range(len(names))} - {*kept})))
    time = np.arange(len(samples)) / rate
    attrs = {"sampling_rate": float(rate)}
    if len(channels) == 1:
        coords = {"time": time, "channel": channels[0]}
        data = xr.DataArray(samples.T, coords, ("row", "time"), attrs=attrs)
    else:
        coords = {"time": time, "channel": np.array(channels)}
        data = xr.DataArray(
            samples[None, None], coords, ("row", "y", "time", "channel"), attrs=attrs
        )
    return Reading(data, [f"a recording at {rate:g} Hz, of {listed(channels)}"], layout=layout)


def _kept_channels(ask: Request, names: list[str]) -> list[int]:
    """The positions of a recording's channels that are not dropped. It refuses to drop them all."""
    dropped = ask.dropped(names, "channel")
    if not (kept := [j for j in range(len(names)) if j not in dropped]):
        raise Unreadable(f"{ask.path} has no channel left for data. Leave fewer out.")
    return kept


def _check_size(ask: Request, values: int, free: float | None = None) -> None:
    """Refuse a recording or a film of so many ``values`` if it is over the limit or the memory.

    ``free`` is the bytes that are left, or None to ask the system.
    """
    remedy = "Cut it into shorter pieces, or give a film fewer pixels."
    if values > MOST_VALUES:
        raise memory.TooLarge(
            f"{ask.path} has {values:,} values, and the limit is {MOST_VALUES:,}. {remedy}"
        )
    memory.require(20 * values, f"Reading {values:,} values from {ask.path}", remedy, free)
