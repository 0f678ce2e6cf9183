"""Finding a folder's classes by looking, so that a new one is only a new file."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import TypeVar

Base = TypeVar("Base")


def classes_in(file: str, package: str | None, base: type[Base]) -> list[type[Base]]:
    """The subclasses of ``base`` in the modules of the ``package`` that holds this ``file``."""
    return [
        kind
        for module in pkgutil.iter_modules([str(Path(file).parent)])
        for kind in vars(importlib.import_module(f".{module.name}", package)).values()
        if isinstance(kind, type) and issubclass(kind, base)
    ]
