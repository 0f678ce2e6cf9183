"""A pandas index as bytes and back, for those that netCDF cannot hold. Arrow does most of it."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ibpzoo.data.observations import labels_of


def as_index(cells: pd.Series) -> pd.Index:
    """Convert a table's column to a pandas index. An index has no float16, so gets float32."""
    return pd.Index(cells.astype("f4") if cells.dtype == np.float16 else cells, tupleize_cols=False)


def to_bytes(index: pd.Index) -> np.ndarray:
    """Serialise a pandas index as a uint8 array, which holds an Arrow table of its levels.

    What Arrow cannot hold is stored as JSON, or else as text.
    """
    levels = [index.get_level_values(i) for i in range(index.nlevels)]
    stored = [_stored(level) for level in levels]
    table = pa.Table.from_pandas(
        pd.DataFrame({str(i): column for i, (column, _) in enumerate(stored)})
    )
    about = {
        "names": list(index.names),
        "forms": [form for _, form in stored],
        "multi": isinstance(index, pd.MultiIndex),
    }
    metadata = table.schema.metadata | {b"ibpzoo": _json(about)}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema.with_metadata(metadata)) as stream:
        stream.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def from_bytes(content: np.ndarray) -> pd.Index:
    """Rebuild a pandas index, with its names and types, from the bytes that ``to_bytes`` made."""
    table = pa.ipc.open_stream(content.tobytes()).read_all()
    table.validate(full=True)
    about = json.loads(table.schema.metadata[b"ibpzoo"])
    frame = table.to_pandas()
    for field in table.schema:
        if pa.types.is_timestamp(field.type) and field.type.tz:
            # pandas reads the zone's name itself: Arrow gives pandas 2 another class for "+02:00".
            frame[field.name] = frame[field.name].dt.tz_convert(field.type.tz)
    levels = [_level(frame[name], form) for name, form in zip(frame, about["forms"], strict=True)]
    names = [_tuples(name) for name in about["names"]]
    return (
        pd.MultiIndex.from_arrays(levels, names=names)
        if about["multi"]
        else levels[0].set_names(names)
    )


def _level(stored: pd.Series, form: Any) -> pd.Index:
    """Decode one level of a saved pandas index from its column in an Arrow table.

    ``form`` says how it was encoded: "arrow", "objects", "json", the name of a complex dtype, or a
    dict with a categorical's categories and whether they are ordered.
    """
    if isinstance(form, dict):
        categories = from_bytes(np.frombuffer(bytes.fromhex(form["categories"]), np.uint8))
        return pd.Index(pd.Categorical.from_codes(stored, categories, form["ordered"]))
    if form == "json":
        return pd.Index([_tuples(json.loads(text)) for text in stored], object, tupleize_cols=False)
    if form.startswith("complex"):
        return pd.Index(stored.to_numpy(object).astype(form))
    return pd.Index(stored, object if form == "objects" else None)


def _stored(level: pd.Index) -> tuple[pd.Series, Any]:
    """Encode one level of a pandas index as a column that Arrow can hold.

    Returns:
        The column, and the form that says how to decode it: "arrow", "objects", "json", the name of
            a complex dtype, or a dict with a categorical's categories and whether they are ordered.
    """
    if isinstance(level, pd.CategoricalIndex):
        categories = to_bytes(level.categories).tobytes().hex()
        return pd.Series(level.codes), {"categories": categories, "ordered": bool(level.ordered)}
    column = pd.Series(level, dtype=level.dtype)
    if level.dtype == object and all(map(_is_json, level)):
        return pd.Series([_json(label) for label in level]), "json"
    try:
        round_trip = pa.Table.from_pandas(column.to_frame("level")).to_pandas()["level"]
        if round_trip.astype(column.dtype).equals(column.rename("level")):
            return column, "objects" if level.dtype == object else "arrow"
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        pass
    return pd.Series(labels_of(level)), level.dtype.name if level.dtype.kind == "c" else "arrow"


def _is_json(value: Any) -> bool:
    """Whether JSON can hold an index label: None, text, a number, or nested tuples of those."""
    if isinstance(value, tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | int | float)


def _json(value: Any) -> str:
    """Encode a value as JSON, writing as text anything that JSON cannot hold."""
    return json.dumps(value, default=str)


def _tuples(value: Any) -> Any:
    """Turn the lists in a decoded JSON value back into tuples, at every depth."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
