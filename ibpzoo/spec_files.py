"""A model declared in a TOML file, or in the JSON that a saved fit holds."""

from __future__ import annotations

import codecs
import json
import tomllib
from pathlib import Path
from typing import Any

from .models.model import Model
from .spec import MODELS, from_spec


def read_spec(path: Path) -> Model:
    """The model in a file, or an error that names the file, the place and the remedy."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
    raw = path.read_bytes()
    form = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        spec = json.loads(text, object_pairs_hook=_once) if form == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that.") from error
    except RecursionError as error:
        raise ValueError(f"{path} is nested too deeply. No model needs that.") from error
    except ValueError as error:
        raise ValueError(
            f'{path} is not valid {form}: {error}. Put names in "straight quotes", write true and '
            "false in lower case, and leave a key out to get its default."
        ) from error
    try:
        model = from_spec(spec)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if not isinstance(model, Model):
        names = ", ".join(kind.__name__ for kind in MODELS)
        raise ValueError(f"{path} does not state a model. At the top, type must be one of {names}.")
    return model


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {max(keys, key=keys.count)!r} is given twice")
    return dict(pairs)
