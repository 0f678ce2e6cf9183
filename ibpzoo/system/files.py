"""Finding a file to read, and replacing one without ever leaving it half written."""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def existing(path: PathLike) -> Path:
    """Return a path with ``~`` expanded, raising an error unless it names an existing file."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
    return file


def writable(path: PathLike) -> Path:
    """Resolve a path to be written, and raise an error now if writing it would fail.

    Links and ``~`` are resolved. The trial writes a scratch file beside the target, which is itself
    left unchanged.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    with _explained(path):
        is_folder = target.is_dir()
        present = target.exists()
        is_ordinary = target.is_file()
    if is_folder or os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Make it first.")
    if present and not (is_ordinary and os.access(target, os.W_OK)):
        fault = "read-only" if is_ordinary else "not an ordinary file"
        raise PermissionError(f"Cannot write {path}: it is {fault}. Choose another name.")
    with _explained(path), _scratch(target) as scratch:
        scratch.write_bytes(b"\0")
    return target


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary scratch file that replaces ``path`` atomically when the block ends.

    It takes the target's place only once it is all on the disk. If the block raises, the scratch
    file is deleted and any earlier file is unchanged.
    """
    target = writable(path)
    with _explained(path), _scratch(target) as scratch:
        with scratch.open("xb") as file:
            if target.exists():
                with contextlib.suppress(OSError):  # not every file system has modes
                    shutil.copymode(target, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
        with contextlib.suppress(OSError):  # not every system can sync a folder
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def discard_leftovers(target: Path) -> None:
    """Delete the scratch files that a process left if it was killed while writing ``target``."""
    for scratch in target.parent.glob(_scratch_name(target, "*")):
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    """Yield a random path for a scratch file beside ``target``, and delete that file afterwards."""
    scratch = target.with_name(_scratch_name(target, secrets.token_hex(4)))
    try:
        yield scratch
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _scratch_name(target: Path, token: str) -> str:
    """The name of a hidden scratch file for ``target``, from a hash of its name and a token.

    ``token`` is random text for a new file, or "*" for a pattern that matches them all.
    """
    return f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}-{token}.ibpzoo.tmp"


@contextlib.contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    """Raise any OSError in the block again, with a "Cannot write ``path``" message and a remedy.

    The error keeps its type and its number.
    """
    try:
        yield
    except OSError as error:
        explained = type(error)(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file of that name is "
            "unchanged. Mend that, or choose another place."
        )
        explained.errno = error.errno
        raise explained from error
