"""Every occurrence of the reported features, in each row's likeliest explanation."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.spatial

from ibpzoo.analysis import listed_prediction
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.analysis.prediction import best_explanations
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.new_data import Rows
from ibpzoo.inference.occurrences import new_rows
from ibpzoo.inference.occurrences.lists import Occurrences
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

NEAR = 0.1
"""An occurrence's probability is of one within this share of the frame on each axis, or a pixel."""

ROUNDS, SWEEPS = 16, 24
"""One explanation is reported, so it is searched for with more care than the predictions take."""


class Explained(NamedTuple):
    """A line for each occurrence, in order of row, position and feature."""

    row: np.ndarray
    feature: np.ndarray
    r: np.ndarray
    amplitude: np.ndarray
    probability: np.ndarray
    depth: np.ndarray
    """How many of the row's occurrences are nearer, if they are opaque."""


def transforming(run: Sampled) -> Transforming:
    """The model, if its features have places."""
    if not isinstance(run.model, Transforming):
        raise InputError(
            "The features of an IBP are always in the same place. Use encode for which rows have "
            "them, or fit a TransformedIBP."
        )
    return run.model


def occurrences(run: Sampled, found: Relabelled, rows: Rows, X: Any) -> pd.DataFrame:
    """``Fit.occurrences`` of the rows of X, which is None for the training data."""
    table = table_of(run, rows, explained(run, found, rows.values)[0])
    times = run.axes.coords.get("time") if X is None else getattr(X, "indexes", {}).get("time")
    dims = run.axes.dims if X is None else getattr(X, "dims", ())
    if times is not None and dims[1:3][-1] == "time" and times.dtype.kind in "iuf":
        seconds = np.interp(table["x"], np.arange(len(times)), times)
        table.insert(table.columns.get_loc("x") + 1, "time", seconds)
    return table


def table_of(run: Sampled, rows: Rows, lines: Explained) -> pd.DataFrame:
    """Those lines, in the user's terms."""
    names = rows.axes.index(rows.axes.dims[0])
    row = lines.row if names is None else pd.Index(names).to_flat_index()[lines.row]
    columns = {"row": row, "feature": lines.feature}
    columns |= whereabouts(transforming(run), rows.axes.shape[1:], lines.r)
    if run.model.amplitudes:
        columns["amplitude"] = lines.amplitude
    if run.model.opaque:
        columns["depth"] = lines.depth
    return pd.DataFrame(columns | {"probability": lines.probability})


def whereabouts(model: Transforming, item: tuple[int, ...], r: np.ndarray) -> dict[str, np.ndarray]:
    """The place and the pose that each transformation stands for."""
    placement, poses = model.pose_table(item)
    centres, pose = placement.centres(r), r // (placement.n_transforms // len(poses))
    values = {"y": centres[..., 0].astype(float), "x": centres[..., 1].astype(float)}
    for name in ("degrees", "factor", "flipped"):
        values[name] = np.array([getattr(step, name) for step in poses], float)[pose]
    if len(item) == 1:
        del values["y"], values["degrees"]
    if any(step.warp for step in poses):
        values["warp"] = np.array([step.warp for step in poses])[pose]
    return values


def explained(
    run: Sampled, found: Relabelled, x: np.ndarray, sweeps: int = SWEEPS
) -> tuple[Explained, np.ndarray | None]:
    """The occurrences in these rows, and with lists, the mean of the data given them."""
    model, item = transforming(run), listed_prediction.item_of(run, x)
    placement, frame = model.placement(item), model.layout(item).feature[:2]
    reach = np.maximum(NEAR * np.array((1, *frame)[-2:]), 1) + 1e-6

    def points(lines: Explained) -> np.ndarray:
        return np.c_[2 * lines.row, 2 * lines.feature, placement.centres(lines.r) / reach]  # type: ignore[attr-defined]

    made = None
    if model.lists:
        given, parts, made = listed_prediction.shared_by(run, found), [], np.empty(x.shape)
        for rows in listed_prediction.batches(run, x):
            draws = listed_prediction.walk(rows, given, Pick(0, 0), sweeps, ROUNDS)
            lines = _lines(best := next(draws), rows)
            for draw in draws if sweeps else ():
                gaps = scipy.spatial.KDTree(points(_lines(draw, rows))).query(
                    points(lines), p=np.inf
                )
                lines.probability[gaps[0] <= 1] += 1
            parts.append(lines._replace(probability=lines.probability / max(sweeps, 1)))
            means = rows.cells(new_rows.mean(rows.problem, given, best))
            made[rows.rows] = means.reshape(-1, *x.shape[1:])
        lines = Explained(*map(np.concatenate, zip(*parts, strict=True)))
    else:
        _, z, r, near = best_explanations(run, found, x.reshape(len(x), -1), reach)
        row, feature = np.nonzero(z)
        lines = Explained(row, feature, r[z], np.ones(len(row)), near[z], 0 * row)
    order = np.lexsort((lines.feature, *points(lines).T[:1:-1], lines.row))
    return Explained(*(a[order] for a in lines)), made


def _lines(found: Occurrences, rows: listed_prediction.Batch) -> Explained:
    at = np.nonzero(np.asarray(found.owners)[:, : rows.real])
    sizes = np.ones(len(at[0])) if found.amplitudes is None else np.asarray(found.amplitudes)[at]
    feature, r = np.asarray(found.owners)[at] - 1, np.asarray(found.r)[at]
    depths = np.where(found.owners > 0, 0 if found.depths is None else found.depths, np.inf)
    ranks = depths.argsort(0, kind="stable").argsort(0)[at]
    return Explained(
        at[1] + rows.rows.start, feature.astype(int), r, sizes.astype(float), 0.0 * r, ranks
    )
