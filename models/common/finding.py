"""Finding a folder's classes by looking, so that a new one is only a new file."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import TypeVar

Base = TypeVar("Base")


def classes_in(file: str, package: str | None, base: type[Base]) -> list[type[Base]]:
    """Import every module in a package's folder, and list the subclasses of ``base`` in them.

    The list may include ``base`` itself, and has a class once for each module that imports it.

    Args:
        file: the path of any module in the folder, such as the caller's ``__file__``.
        package: the package's dotted name, such as the caller's ``__package__``.
        base: the class whose subclasses are wanted.
    """
    return [
        kind
        for module in pkgutil.iter_modules([str(Path(file).parent)])
        for kind in vars(importlib.import_module(f".{module.name}", package)).values()
        if isinstance(kind, type) and issubclass(kind, base)
    ]
