"""Finding the gross errors in training data: missing-value codes, wild cells and wild rows.

They must be found before the fit, as they would set its units and its priors. A value that is far
out in its column is a suspect, and it is cleared if the rest of the data bears it out. Milder
outliers are left to ``analysis.revising``, which can ask the model.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from scipy import special

from ibpzoo.inference.data.tiling import blocks
from ibpzoo.models.columns import extremes
from ibpzoo.models.columns.extremes import LEAST_TIES, Tally
from ibpzoo.models.common.discounted import Discounted

SAMPLE_ROWS = 4096
"""What is usual in the data is judged from a sample of at most this many rows."""

SAMPLE_CELLS = 2**22
"""If the rows are long, the sample has fewer of them, so that it holds about this many cells."""

PREDICTORS = 128
"""A suspect is predicted from at most this many other columns."""

EXPLAINED = 10.0
"""A suspect is cleared if other columns predict it to within this many of its column's spreads."""

SINGLED_OUT = 3.5
"""Suspects are also cleared if the other columns rank them this many standard errors high."""

LEAST_GROUP = 4
"""This many suspects in a column are cleared if they lie as close together as its other values."""

WILD_ROW = 1 / 3
"""A row is wild if over this share of its cells are unusual, and no other row explains them."""

UNUSUAL = 6.0
"""A cell must be at least this many spreads from its column's centre to make its row wild."""

MOST_WILD_ROWS = 0.1
"""If more than this share of the rows are wild, that is the nature of the data: all are kept."""

PEER = 3.0
"""A row's pattern recurs only in a row that is not this many times smaller."""

LARGEST = 1e5
"""A row is shrunk to this many spreads in the regression, which would lose precision otherwise."""


class _Usual(NamedTuple):
    """Some evenly spaced rows, with each column's centre and spread among its ordinary values.

    Attributes:
        rows: the positions of the sampled rows.
        centre: each column's median.
        spread: each column's robust standard deviation, which is infinite if it does not vary.
    """

    rows: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    def standardised(self, X: Any, rows: np.ndarray) -> np.ndarray:
        """These rows of X, in spreads from the centre, with 0 for a missing value."""
        return np.nan_to_num((dense_rows(X, rows) - self.centre) / self.spread)


def screen(X: Any, by_column: bool) -> Discounted:
    """Find the gross errors to leave out of a fit: missing-value codes, wild cells and wild rows.

    Args:
        X: floats with NaN for what is missing, as an array or a CSR matrix with rows first.
        by_column: whether it is a table. Otherwise its rows are images or signals, whose pixels
            share their units and have neighbours.
    """
    return _screen_table(X) if by_column else _screen_items(X)


def sample_rows(X: Any) -> np.ndarray:
    """The positions of a sample of evenly spaced rows of X. For small data, that is every row."""
    most = np.clip(SAMPLE_CELLS // math.prod(X.shape[1:]), 1 if X.ndim > 2 else 16, SAMPLE_ROWS)
    return np.linspace(0, X.shape[0] - 1, min(X.shape[0], most)).astype(int)


def dense_rows(X: Any, rows: np.ndarray) -> np.ndarray:
    """A flat float64 copy of these rows of an array or a CSR matrix."""
    chosen = X[rows].toarray() if scipy.sparse.issparse(X) else X[rows]
    return chosen.reshape(len(rows), math.prod(X.shape[1:])).astype(np.float64)


def least_and_greatest(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's least value over the rows of X, and its greatest, or NaN if it has none."""
    if scipy.sparse.issparse(X):
        return X.nanmin(0).toarray().astype(float), X.nanmax(0).toarray().astype(float)
    least = greatest = np.full(math.prod(X.shape[1:]), np.nan)
    for _, block in blocks(X):
        least = np.fmin(least, np.fmin.reduce(block).ravel())
        greatest = np.fmax(greatest, np.fmax.reduce(block).ravel())
    return least, greatest


def _screen_table(X: Any) -> Discounted:
    """A table's cells to discount: missing-value codes, wild rows and unexplained far values."""
    codes = [Discounted.of()]
    suspects = [Discounted.of()]
    for column, rows, cells, tally in _columns_in_doubt(X):
        is_code = np.isin(cells, code_values := extremes.codes(tally))
        low, high = extremes.limits(tally.only(~np.isin(tally.values, code_values)))
        far = ((cells < low) | (cells > high)) & ~is_code
        for collected, chosen in (codes, is_code), (suspects, far):
            pixels = np.full(chosen.sum(), column)
            collected.append(Discounted.of(rows[chosen], pixels, cells[chosen], collected is codes))
    known_codes = _joined(codes)
    far_out = _joined(suspects)
    X = known_codes.masked(X)
    usual = _usual(X, far_out)
    wild = _wild_rows(X, usual)
    far_out = far_out.only(~np.isin(far_out.rows, wild.rows))
    return known_codes | wild | _not_borne_out(wild.masked(X), usual, far_out)


def _columns_in_doubt(X: Any) -> Iterator[tuple[int, np.ndarray, np.ndarray, Tally]]:
    """Yield each column of a table that may hold a missing-value code or a far value.

    Yields:
        The column's number, the positions of its stored rows, its cells in those rows, and the
        tally of all its values.
    """
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csc_array(X)
        for column in np.flatnonzero(np.diff(X.indptr) >= extremes.LEAST_VALUES).tolist():
            stored = slice(*X.indptr[column : column + 2])
            cells = X.data[stored]
            yield column, X.indices[stored], cells, Tally.of(cells, X.shape[0] - len(cells))
        return
    sample = dense_rows(X, sample_rows(X))
    all_rows = np.arange(len(X))
    for column, ends in enumerate(np.transpose(least_and_greatest(X))):
        tally = Tally.of(np.r_[sample[:, column], ends[: 2 * (len(sample) < len(X))]])
        low, high = extremes.limits(tally)
        inside = -np.inf < low <= ends[0] and ends[1] <= high < np.inf
        if len(tally.values) > 2 and (not inside or len(extremes.codes(tally))):
            yield column, all_rows, X[:, column], Tally.of(X[:, column])


def _joined(parts: list[Discounted]) -> Discounted:
    """Several sets of discounted cells, merged into one."""
    names = "rows", "pixels", "values", "is_code"
    return Discounted.of(
        *(np.concatenate([getattr(part, name) for part in parts]) for name in names)
    )


def _usual(X: Any, far_out: Discounted) -> _Usual:
    """Each column's robust centre and spread, from a sample of rows less the ``far_out`` cells."""
    rows = sample_rows(X)
    sample = dense_rows(X, rows)
    sampled = far_out.only(np.isin(far_out.rows, rows))
    sample[np.searchsorted(rows, sampled.rows), sampled.pixels] = np.nan
    ordered = np.sort(sample, 0)
    counts = (~np.isnan(sample)).sum(0)
    places = (np.outer([0, 0.1, 0.5, 0.9, 1], counts - 1) + 0.5).astype(int).clip(0)
    least, low, median, high, greatest = np.nan_to_num(np.take_along_axis(ordered, places, 0))
    # The longer tail sets the spread, and the whole range does if the column is mostly one value.
    spread = np.maximum(high - median, median - low) / special.ndtri(0.9)
    piled = (low == median) | (high == median)
    spread = np.where(piled, np.maximum(spread, (greatest - least) / 2), spread)
    return _Usual(rows, median, np.where(spread > 0, spread, np.inf))


def _wild_rows(X: Any, usual: _Usual) -> Discounted:
    """Every cell of the few rows that are far out in much of their length, and like no other."""
    sample = np.abs(dense_rows(X, usual.rows) - usual.centre) / usual.spread
    varies = usual.spread < np.inf
    sample, judged = np.sort(sample[:, varies], 1), (~np.isnan(sample[:, varies])).sum(1)
    enough = judged >= LEAST_TIES
    sizes = sample[enough, ((1 - WILD_ROW) * (judged[enough] - 1)).round().astype(int)]
    limit = max(extremes.upper_limits(Tally.of(sizes))[0], UNUSUAL)
    if limit == np.inf:
        return Discounted.of()
    reach = np.where(varies, limit * usual.spread, np.inf)
    wild = np.zeros(X.shape[0], bool)
    for rows, block in blocks(X):
        block = block.reshape(len(block), -1)
        beyond = (np.abs(block - usual.centre) > reach).sum(1)
        known = (~np.isnan(block) & varies).sum(1)
        wild[rows] = (beyond >= LEAST_TIES) & (beyond > WILD_ROW * known)
    chosen = np.flatnonzero(wild)
    chosen = chosen[~_rows_recur(X, usual, chosen)]
    few = len(chosen) <= max(MOST_WILD_ROWS * X.shape[0], 1)
    return _whole_rows(X, chosen) if few else Discounted.of()


def _whole_rows(X: Any, rows: np.ndarray) -> Discounted:
    """Every known cell of the rows of X at the positions ``rows``, as cells to discount."""
    cells = dense_rows(X, rows)
    row, pixel = np.nonzero(~np.isnan(cells))
    return Discounted.of(rows[row], pixel, cells[row, pixel])


def _rows_recur(X: Any, usual: _Usual, rows: np.ndarray) -> np.ndarray:
    """Whether each extreme row has a pattern that other rows show too, as a feature's would.

    ``rows`` are the extreme rows' positions in X, and ``usual`` has the columns' centres and
    spreads.
    """
    if not len(rows):
        return np.zeros(0, bool)
    sizes = np.abs(usual.standardised(X, rows))
    columns = np.argsort(-np.median(sizes, 0))[:PREDICTORS]
    errors = np.sqrt((_prediction_errors(X, usual, rows, columns) ** 2).mean(1))
    # Data with little noise predicts a mere multiple of a row, so a peer must be as large too.
    lengths = np.linalg.norm(usual.standardised(X, np.union1d(usual.rows, rows)), axis=1)
    has_peer = np.linalg.norm(sizes, axis=1) < PEER * np.sort(lengths)[-2]
    return has_peer & (errors < EXPLAINED / 2)


def _prediction_errors(X: Any, usual: _Usual, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(rows, columns): each cell less its ridge regression on the row's other cells, in spreads.

    For each row, the regression is fitted to all the other rows of the sample and of ``rows``. All
    these fits come from one inverse, by the Sherman-Morrison formula.

    Args:
        X: the data.
        usual: the sample of rows, and each column's centre and spread.
        rows: the positions of the rows whose errors are wanted.
        columns: the positions of the columns that predict each other.
    """
    fitted_rows = np.union1d(usual.rows, rows)
    design = usual.standardised(X, fitted_rows)[:, columns]
    shrinkage = (np.abs(design).max(1, keepdims=True) / LARGEST).clip(1)
    design /= shrinkage
    precision = np.linalg.inv(design.T @ design + np.eye(len(columns)))
    targets = np.searchsorted(fitted_rows, rows)
    pulls = design[targets] @ precision
    remaining = (1 - (pulls * design[targets]).sum(1, keepdims=True)).clip(1e-14)
    return shrinkage[targets] * pulls / (remaining * np.diag(precision) + pulls**2)


def _not_borne_out(X: Any, usual: _Usual, far_out: Discounted) -> Discounted:
    """The cells among ``far_out`` that neither other columns nor other rows of X bear out.

    They are the errors to discount. One that recurs in a continuous column is marked as a
    missing-value code. ``usual`` has a sample of rows, and each column's centre and spread.
    """
    if not len(far_out):
        return far_out
    cleared, repeated = np.zeros((2, len(far_out)), bool)
    sizes = (far_out.values - usual.centre[far_out.pixels]) / usual.spread[far_out.pixels]
    rows, row_of = np.unique(far_out.rows, return_inverse=True)
    # Columns with suspects come first, so that those of one pattern predict each other.
    order = np.argsort(-np.bincount(far_out.pixels, minlength=X.shape[1]), kind="stable")
    for start in range(0, len(np.unique(far_out.pixels)), PREDICTORS):
        columns = np.resize(np.roll(order, -start), min(PREDICTORS, len(order)))
        errors = _prediction_errors(X, usual, rows, columns)
        scores = _normal_scores(X, usual, rows, columns)
        for place, column in enumerate(columns):
            bulk = Tally.of(dense_rows(X[:, [column]], usual.rows)[:, 0])
            for side in -1, 1:
                group = np.flatnonzero((far_out.pixels == column) & (side * sizes > 0))
                if len(group) < 2:
                    continue
                _, which, ties = np.unique(sizes[group], return_inverse=True, return_counts=True)
                repeated[group] = (ties[which] >= LEAST_TIES) & bulk.is_continuous
                cleared[group] = np.abs(errors[row_of[group], place]) < EXPLAINED
                if len(ties) >= LEAST_GROUP:
                    middle = np.abs(sizes[group] - np.median(sizes[group]))
                    cleared[group] |= (np.median(middle) < 2) & (middle < EXPLAINED)
                cleared[group] &= ~repeated[group]
                at = np.searchsorted(np.union1d(usual.rows, rows), far_out.rows[group])
                if len(group) >= LEAST_TIES and side * _lead(scores, place, at) > SINGLED_OUT:
                    cleared[group] |= np.abs(sizes[group]) < 100 * np.median(np.abs(sizes[group]))
    # Many rows that each have several far cells hold events, such as objects in flattened images.
    eventful = np.bincount(row_of[~repeated], minlength=len(rows)) >= LEAST_TIES
    if eventful.sum() >= max(LEAST_GROUP, X.shape[0] / 20):
        cleared |= eventful[row_of] & ~repeated & (np.abs(sizes) < 10 * np.median(np.abs(sizes)))
    marked = Discounted(far_out.rows, far_out.pixels, far_out.values, repeated)
    return marked.only(~cleared)


def _normal_scores(X: Any, usual: _Usual, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The normal scores of some ``columns`` of X: each cell's rank, as a standard normal quantile.

    They are over the sample in ``usual`` together with ``rows``, in order of position. A far cell's
    score is 0.
    """
    cells = usual.standardised(X, np.union1d(usual.rows, rows))[:, columns]
    scores = special.ndtri(pd.DataFrame(cells).rank().to_numpy() / (len(cells) + 1))
    return np.where(np.abs(cells) > EXPLAINED, 0, scores)


def _lead(scores: np.ndarray, column: int, group: np.ndarray) -> float:
    """By how many standard errors the other columns predict a group's rows to be higher.

    The regression is fitted without the group, so chance alone gives a standard normal.

    Args:
        scores: (rows, columns) of normal scores.
        column: the position in ``scores`` of the column to predict.
        group: the positions in ``scores`` of the rows to compare with the rest.
    """
    predictors = np.delete(scores, column, 1)
    rest = np.delete(np.arange(len(scores)), group)
    gram = predictors[rest].T @ predictors[rest] + np.eye(predictors.shape[1]) * len(rest) ** 0.5
    predicted = predictors @ np.linalg.solve(gram, predictors[rest].T @ scores[rest, column])
    error = max(predicted[rest].std(), 1e-12) / math.sqrt(len(group))
    return float((predicted[group].mean() - predicted[rest].mean()) / error)


def _screen_items(X: Any) -> Discounted:
    """The cells of images or signals to discount: missing-value codes, wild rows and stray values.

    Far values are judged tier by tier from the outside in, until a tier proves to be data.
    """
    X = X.toarray() if scipy.sparse.issparse(X) else X
    tally = pooled_tally(X)
    discounted = Discounted.of()
    code_values = extremes.codes(tally)
    code_values = code_values[np.abs(code_values) > 9]  # an object's pixels may all be 9, or -1
    if len(code_values):
        discounted = _cells_where(X, lambda block: np.isin(block, code_values), True)
    if len(X) > extremes.LEAST_VALUES:
        rest = discounted.masked(X)
        discounted |= _wild_rows(rest, _usual(rest, Discounted.of()))
    tally = pooled_tally(discounted.masked(X)) if len(discounted) else tally
    for side, side_tally in (1, tally), (-1, tally.mirrored):
        for limit in extremes.upper_limits(side_tally)[-2::-1]:
            rest = discounted.masked(X)
            tier = _cells_where(rest, lambda block, sign=side, bound=limit: sign * block > bound)
            errors = _errors_among(rest, tier)
            discounted |= errors
            if len(tier) and not len(errors):
                break
    return discounted


def pooled_tally(X: Any) -> Tally:
    """The tally of all the pixels together, from a sample of them and from their extremes."""
    sample = dense_rows(X, sample_rows(X)).ravel()
    sample = sample[:: -(-len(sample) // 2**18) | 1]
    if len(sample) < math.prod(X.shape):
        low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
        outside = [block[(block < low) | (block > high)] for _, block in blocks(X)]
        sample = np.concatenate([sample, *outside])
    return Tally.of(sample)


def _cells_where(X: np.ndarray, test: Any, is_code: bool = False) -> Discounted:
    """The cells of X that pass a test, as cells to discount.

    Args:
        X: the data, rows first.
        test: takes a block of flat rows, and says which of its cells to choose.
        is_code: whether to mark the cells as missing-value codes.
    """
    parts = []
    for rows, block in blocks(X):
        block = block.reshape(len(block), -1)
        row, pixel = np.nonzero(test(block))
        parts.append(Discounted.of(rows.start + row, pixel, block[row, pixel], is_code))
    return _joined(parts)


def _errors_among(X: np.ndarray, tier: Discounted) -> Discounted:
    """The errors among some far cells of images or signals: those in no object or event.

    ``tier`` holds the cells of X that lie beyond one limit. If several are all in one row of many,
    that whole row is the error.
    """
    if not len(tier):
        return tier
    if len(tier) >= LEAST_TIES and not np.ptp(tier.rows) and len(X) >= extremes.SMALL_SAMPLE:
        return _whole_rows(X, tier.rows[:1])  # one row of many is on a scale of its own
    places = tier.rows * math.prod(X.shape[1:]) + tier.pixels
    strides = np.cumprod((*X.shape[2:], 1)[::-1])
    alone = ~np.any([np.isin(places + step, places) for step in np.r_[strides, -strides]], 0)
    if alone.sum() <= len(tier) / 2:  # the rest are pieces of objects that the limit cut off
        alone &= np.abs(tier.values) > 10 * np.median(np.abs(tier.values))
    elif len(np.unique(tier.values)) >= LEAST_GROUP:
        deviations = np.abs(tier.values - np.median(tier.values))
        if np.median(deviations) < np.abs(np.median(tier.values)) / 4:  # events of one pixel
            alone &= deviations > np.abs(np.median(tier.values))
    return tier.only(alone)
