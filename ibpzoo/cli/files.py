"""The files that a command writes, which are checked before any work is done."""

from __future__ import annotations

import itertools
import os
from argparse import Namespace
from pathlib import Path

from jax.sharding import Mesh

from ibpzoo.io.storage import is_ours
from ibpzoo.sampler.sharding import own_path
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import writable


def fit_file(options: Namespace, mesh: Mesh | None) -> Path:
    """Where this process saves a new fit: at --out, or else beside the data under a free name."""
    if options.out is not None:
        return Path(own_path(options.out, mesh))
    data = Path(os.path.abspath(options.data.expanduser()))
    stem = data.name.partition(".")[0] or "fit"
    names = (f"{stem}{f'-{number}' * (number > 1)}.nc" for number in itertools.count(1))
    paths = (Path(own_path(data.parent / name, mesh)) for name in names)
    checkpoint = options.checkpoint and Path(own_path(options.checkpoint, mesh)).resolve()
    return next(p for p in paths if not os.path.lexists(p) and p.resolve() != checkpoint)


def encoder_files(options: Namespace) -> list[Path]:
    """A list of the one file for --encoder, which must end in .npz, or an empty list."""
    if options.encoder and options.encoder.suffix.lower() != ".npz":
        raise InputError(f"Cannot write {options.encoder}: end its name in .npz.")
    return [options.encoder] if options.encoder else []


def check_files(inputs: list[Path | None], outputs: list[Path]) -> None:
    """Refuse output files that cannot be written, or that are also an input or another output.

    A PNG file inside an input folder is refused too. An input of None is ignored.
    """
    files = [*{path.resolve() for path in inputs if path}, *map(writable, outputs)]
    if len(set(files)) < len(files):
        raise InputError(
            "What is read and each thing written must be different files. Choose other names."
        )
    for path in outputs:
        if path.suffix.lower() == ".png" and path.resolve().parent in files:
            raise InputError(f"{path} would be read as data next time. Put it in another folder.")


def check_replaceable(path: Path) -> None:
    """Refuse to save a fit over a file that is not one."""
    if path.is_file() and path.stat().st_size and not is_ours(path):
        raise InputError(
            f"{path} exists and is not a fit, so it will not be replaced. Give --out a new name, "
            "such as fit.nc."
        )


def picture_files(options: Namespace) -> list[Path]:
    """A list of the one file for --plot, or an empty list. A wrong suffix is refused at once."""
    if getattr(options, "plot", None) is None:
        return []
    if options.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"Cannot draw to {options.plot}: end its name in .png, .pdf or .svg.")
    return [options.plot]
