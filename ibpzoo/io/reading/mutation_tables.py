"""Tables of mutation counts or of signatures, which have a line for each type of mutation."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from ibpzoo.data.mutation_types import classes_of
from ibpzoo.io.reading.table import Table

MOST_LABELS = 4
"""A type of mutation is named in at most this many of a table's first columns."""


class MutationTypes(NamedTuple):
    """The ``names`` of a table's lines, and the positions of the ``columns`` that hold those."""

    names: pd.Index
    columns: tuple[int, ...]


def mutation_types_in(table: Table, index: pd.Index | None) -> MutationTypes | None:
    """The type of mutation on each line of a table, or None if its lines are not of those.

    The name may be in one column, as SigProfiler and COSMIC write it, or in several, as PCAWG does.
    Those come first, but a single column may also be the last, where a script has appended it.
    ``index`` names the lines, if the file keeps those names apart from its columns.
    """
    if index is not None:
        return MutationTypes(index, ()) if classes_of(index) else None
    width = min(MOST_LABELS, len(table.names) - 1)
    if width < 1 or len(table.values) > 2**15:
        return None
    texts = [table.text(j) for j in range(width)]
    candidates = [(names, range(j + 1)) for j, names in enumerate(texts)]
    if width > 1:
        pairs = [*zip(*texts[:2], strict=True)]
        singles = [f"{around[:1]}[{change}]{around[2:]}" for change, around in pairs]
        doublets = [f"{before}>{after}" for before, after in pairs]
        candidates += [(singles, range(2)), (doublets, range(2))]
    candidates.append(([":".join(line) for line in zip(*texts, strict=True)], range(width)))
    last = len(table.names) - 1
    candidates.append((table.text(last), range(last, last + 1)))
    for names, columns in candidates:
        if len({*names}) == len(names) and classes_of(names):
            return MutationTypes(pd.Index(names), tuple(columns))
    return None
