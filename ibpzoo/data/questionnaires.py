"""Telling a questionnaire from other tables."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.screening import dense_rows
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.likelihoods.likelihood import Likelihood

MOST_LEVELS = 12
"""An item of a questionnaire has no more different answers than this."""

LEAST_ITEMS = 2 / 3
"""A table is a questionnaire if at least this share of its columns are items."""

JUDGED_ROWS = 2000
"""About how many rows are looked at."""


def is_questionnaire(values: Any, likelihood: Likelihood, mesh: Mesh | None) -> bool:
    """Whether most columns of a table's checked ``values`` hold a few ordered answers.

    With several processes, that must hold for the rows of each.
    """
    rows = values.shape[0]
    ordered = np.sort(dense_rows(values, np.arange(0, rows, -(-rows // JUDGED_ROWS))), 0)
    answers = 1 + (np.diff(ordered, axis=0) > 0).sum(0)
    owners = likelihood.owners(values.shape[1])
    is_item = (answers <= MOST_LEVELS) & (np.bincount(owners)[owners] == 1)
    return bool(gathered(mesh, is_item.sum() >= LEAST_ITEMS * (owners[-1] + 1)).all())
