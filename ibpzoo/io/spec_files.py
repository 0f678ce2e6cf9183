"""A model declared in a TOML file, or in the JSON that a saved fit holds."""

from __future__ import annotations

import codecs
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from ibpzoo.models.model import Model
from ibpzoo.models.spec import DEEPEST, MODELS, from_spec
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import existing

MOST_BYTES = 2**24
"""The size of the largest model file that is read. A larger one is probably data."""

MOST_DOTS = 100
"""The dots at which a dotted key is refused. TOML's parser takes memory by their square."""

_DOTTED = re.compile(
    rf"^[ \t[]*(?:[^.=\n#,]*+\.){{{MOST_DOTS}}}|[{{,](?:[^.=\n#,{{]*+\.){{{MOST_DOTS}}}", re.M
)


def read_spec(path: Path) -> Model:
    """Read a model from a TOML file, or from JSON if the path ends in .json.

    Any mistake raises an ``InputError`` that names the file, the place and the remedy.
    """
    if (size := existing(path).stat().st_size) > MOST_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes, and a model's file may have {MOST_BYTES:,}. Give --spec "
            "the model, and not the data."
        )
    raw = path.read_bytes()
    form = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if form == "TOML" and _DOTTED.search(text):
            raise RecursionError
        spec = json.loads(text, object_pairs_hook=_once) if form == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error
    except RecursionError as error:
        raise InputError(
            f"{path} is nested too deeply. Parts may lie {DEEPEST} deep, which no model needs."
        ) from error
    except ValueError as error:
        raise InputError(
            f'{path} is not valid {form}: {error}. Put names in "straight quotes", write true and '
            "false in lower case, and leave a key out to get its default."
        ) from error
    try:
        model = from_spec(spec)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    if not isinstance(model, Model):
        names = ", ".join(kind.__name__ for kind in MODELS)
        raise InputError(f"{path} does not state a model. At the top, type must be one of {names}.")
    return model


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from a JSON object's (key, value) pairs, refusing a key that is given twice."""
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise InputError(f"the key {max(keys, key=keys.count)!r} is given twice")
    return dict(pairs)
