"""The likelihood of a table whose columns are of several kinds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.sharding import Mesh
from scipy import special

from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.inference.latent.table import TableLink
from ibpzoo.models.columns import frames
from ibpzoo.models.columns.bends import count_of_squares, prior_scale
from ibpzoo.models.columns.column import KINDS, Column, Level, spans
from ibpzoo.models.columns.distributions import (
    Cells,
    CutPrior,
    PartlyHeld,
    cells_of,
    continuous,
    cuts_of,
    link_of,
    owners,
)
from ibpzoo.models.columns.inferring import column_for, kind_of, reason_to_set_aside, usual_column
from ibpzoo.models.common.hyperpriors import Floored, hyper
from ibpzoo.models.common.value import Named
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.gaussian_terms import (
    FEATURE_FLOOR,
    OFFSET_SCALE,
    GaussianTerms,
    StudentTerms,
    degrees_prior,
)
from ibpzoo.models.likelihoods.likelihood import GenerativeModel, Layout, Units
from ibpzoo.system.errors import InputError

NOISE = 0.1, 0.5
"""The floor of a learned noise, and the mean of its excess. Latent values mix slowly under less."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mixed(Gaussian):
    """For a table of numbers, counts, answers on a scale and categories.

    Each cell follows from a latent value that is linear-Gaussian, or from one for each level of a
    category (Valera and others, 2020).

    Args:
        columns: for some columns by name, the kind: "real", "positive", "count", "binary",
            "ordinal" or "categorical", or else a list of an ordinal column's levels in order. The
            others are inferred. A fit's ``model.likelihood.columns`` has them all.
        heavy_tails: whether the latent noise of the real and positive columns is Student's t, with
            its degrees of freedom learned. None lets ``fit`` decide. With None or True, ``fit``
            also takes wild cells and missing-value codes as missing. False takes every cell at
            its word.

    >>> ibp.Mixed({"mood": ["low", "fair", "high"], "postcode": "categorical"}).columns["mood"]
    ['low', 'fair', 'high']
    """

    columns: Mapping[Any, str | Sequence[Level]] | None = None
    heavy_tails: bool | None = dataclasses.field(default=None, kw_only=True)
    _table: tuple[Column, ...] = dataclasses.field(default=(), init=False, repr=False)
    flag: ClassVar[str] = "mixed"
    legend: ClassVar[str] = "Values are in standard deviations of each column's latent values."
    latent: ClassVar[bool] = True
    furthest: ClassVar[float | None] = 100  # a column's end segments may be steep
    linear: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is None:
            return
        if not isinstance(self.columns, Mapping):
            raise TypeError(
                f"columns must be a dictionary, such as {{'age': 'count'}}, not {self.columns!r}."
            )
        stated = [
            (frames.name_of(name), _checked(name, kind)) for name, kind in self.columns.items()
        ]
        self._set("columns", Named(stated))  # type: ignore[arg-type]
        if [str(name) for name, _ in stated] != [str(column.name) for column in self._table]:
            self._set("_table", ())  # the user has corrected a fit's columns

    @property
    def table(self) -> tuple[Column, ...]:
        """The description of each column of the table. Empty until the likelihood sees data."""
        return self._table

    def for_table(self, frame: pd.DataFrame, mesh: Mesh | None = None) -> tuple[Mixed, list[str]]:
        """Work out each column's kind and levels from a table, keeping any kind that the user gave.

        Args:
            frame: this process's rows of the table.
            mesh: the devices over whose processes the columns' values are pooled, if any.

        Returns:
            A copy of the likelihood with those columns, and a note on each column that is set
            aside.
        """
        names = [frames.name_of(label) for label in frame.columns]
        frames.check_distinct(names)
        stated = {str(name): kind for name, kind in (self.columns or {}).items()}
        if unknown := [name for name in stated if name not in map(str, names)]:
            raise InputError(
                f"Mixed(columns=...) names {unknown[0]!r}, but the table has no such column. It "
                f"has {', '.join(map(repr, names[:12]))}{', ...' * (len(names) > 12)}."
            )
        table = []
        notes = []
        local_censuses = [frames.census_of(frame.iloc[:, j], name) for j, name in enumerate(names)]
        for census in frames.pooled(mesh, local_censuses):
            kind = stated.get(str(census.name))
            if kind is None and (reason := reason_to_set_aside(census)):
                notes.append(f"set aside, as it {reason}: column {census.name!r}")
            else:
                table.append(column_for(census, kind or kind_of(census)))
        if not table or not len(frame):
            raise InputError(
                f"X, of shape {frame.shape}, has no column that Mixed() can fit. Give numbers or "
                "categories, and name the kind of any that looks like free text or ids."
            )
        return self.with_table(tuple(table)), notes

    def with_table(self, table: tuple[Column, ...]) -> Mixed:
        """A copy of the likelihood that describes a table with these columns.

        It raises an InputError if heavy tails were asked for and no column is continuous.
        """
        stated = {str(name): kind for name, kind in (self.columns or {}).items()}
        if self.heavy_tails and not continuous(table).any():
            raise InputError(
                "heavy_tails is for real and positive columns, and this table has none. Leave it "
                "out, or give a column one of those kinds in Mixed(columns=...)."
            )
        kinds = {column.name: stated.get(str(column.name), column.kind) for column in table}
        return self.replace(columns=kinds, _table=table)

    def restored(self, units: Units, item: tuple[int, ...], columns: tuple[Column, ...]) -> Mixed:
        return self.with_table(columns)

    def as_typed(self, screened: bool, table: pd.DataFrame | None) -> Mixed:
        """A fitted ``Mixed`` as a user would write it, naming only kinds that cannot be inferred.

        Args:
            screened: whether the fit looked for outliers.
            table: the training data as it was given, from which the kinds are inferred again.
        """
        try:
            frame = frames.as_frame(table)
            inferred = (Mixed().for_table(frame)[0] if len(frame) else self).columns or {}
        except InputError:  # every column needed its kind
            inferred = {}
        stated = {
            name: kind for name, kind in (self.columns or {}).items() if kind != inferred.get(name)
        }
        return Mixed(stated or None, heavy_tails=super().as_typed(screened, table).heavy_tails)

    def resolved(self, X: Any, layout: Layout) -> Mixed:
        if not layout.by_column:
            raise InputError(
                "Mixed() is for the columns of a table. Use it with IBP, and 2-D data."
            )
        if self._table:
            return self
        if X is not None:
            raise InputError(
                "With X traced, or computed in JAX, Mixed() cannot look at its columns. Give a "
                "DataFrame or a NumPy array, or use the model of a fit."
            )
        stated = dict(self.columns or {})
        numbers = range(layout.item[0])
        by_number = {str(name): kind for name, kind in stated.items()}
        if len(stated) != len(numbers) and not set(by_number) <= set(map(str, numbers)):
            raise InputError(
                f"Mixed() names {len(stated)} columns, so make that the shape, not {len(numbers)}."
            )
        if set(by_number) <= set(map(str, numbers)):
            stated = {j: by_number.get(str(j), "real") for j in numbers}
        return self.with_table(tuple(usual_column(*pair) for pair in stated.items()))

    def latent_item(self, item: tuple[int, ...]) -> tuple[int, ...]:
        return (len(owners(self._table)),)

    def generative_model(self, layout: Layout) -> GenerativeModel:
        table = self._table
        terms = self.terms(self.units(None, layout), layout)

        def site(name: str, prior: dist.Distribution) -> Any:
            return numpyro.sample(name, prior.expand(layout.item).to_event(1))

        noise = site("noise", PartlyHeld(*NOISE, terms.held))
        scale = site("feature_scale", Floored(FEATURE_FLOOR, 1.0))
        offset = site("offset", dist.Normal(0.0, OFFSET_SCALE))
        cuts: Any = numpyro.sample("cuts", CutPrior(cuts_of(table)))
        df: Any = numpyro.sample(DEGREES, degrees_prior()) if self.heavy_tails else None
        bends: Any = None
        if squares := count_of_squares(table):
            prior = dist.Normal(0.0, prior_scale(table)).expand([squares, *layout.item])
            bends = numpyro.sample("bends", prior.to_event(2))
        return GenerativeModel(
            dist.Normal(0.0, scale),
            lambda total: Cells(table, offset + total, noise, cuts, df, bends),
            noise,
        )

    def units(self, X: Any, layout: Layout) -> Units:
        return Units(np.zeros(layout.item), np.ones(layout.item))

    def terms(self, units: Units, layout: Layout) -> GaussianTerms:
        held = ~np.array([column.has_unit for column in self._table])[owners(self._table)]
        noise, scale = (
            hyper(Floored(*floor_and_scale), units.scale)
            for floor_and_scale in (NOISE, (FEATURE_FLOOR, 1.0))
        )
        terms = GaussianTerms(noise, scale, np.full(layout.item, OFFSET_SCALE, "f4"), held=held)
        return StudentTerms.of(terms, continuous(self._table)) if self.heavy_tails else terms

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        return dict(params)

    @property
    def has_offset(self) -> bool:
        return True

    def link(self, x: np.ndarray, units: Units) -> tuple[TableLink, np.ndarray]:
        guesses = [_guess(column, x[:, span]) for column, span in spans(self._table)]
        return link_of(self._table, x), np.hstack(guesses)

    def cells(self, latent: np.ndarray, cuts: Any, units: Units, where: Any = True) -> np.ndarray:
        cells = np.zeros(latent.shape)
        where = np.broadcast_to(where, latent.shape[-2:])
        for column, span in spans(self._table):
            at = ..., where[:, span.start], span
            cells[at] = cells_of((column,), latent[at].astype(float), cuts[span])
        return cells

    def estimates(self, drawn: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """A point estimate of each of some cells of a mixed table, from its posterior draws.

        It is the mean of numbers, or their median under heavy tails, the median of an ordinal
        column, and the share of each category.

        Args:
            drawn: (draws, cells) of the cells' values.
            pixels: the pixel that each cell lies in.
        """
        best = drawn.mean(0, float)
        if self.heavy_tails:
            best = np.where(continuous(self._table)[pixels], super().estimates(drawn, pixels), best)
        for column, span in spans(self._table):
            if column.levels and column.kind != "categorical":
                in_column = pixels == span.start
                counts = np.array([(drawn[:, in_column] == cell).sum(0) for cell in column.cells])
                best[in_column] = column.cells[(2 * counts.cumsum(0) >= len(drawn)).argmax(0)]
        return best

    def contrasts(self, values: np.ndarray) -> np.ndarray:
        """Values with the pixels last, centred over the levels of each categorical column.

        Adding one number to all of a category's levels changes nothing, so no data could show it.
        """
        values = values.copy()
        for column, span in spans(self._table):
            if column.kind == "categorical":
                values[..., span] -= values[..., span].mean(-1, keepdims=True)
        return values

    def owners(self, pixels: int) -> np.ndarray:
        return owners(self._table)

    def measured(self, pixels: int) -> np.ndarray:
        return continuous(self._table)


def _checked(name: Any, kind: Any) -> str | list[Level]:
    """A user's ``kind`` for the column ``name``, checked: a kind's name or a list of levels.

    Anything else raises an InputError.
    """
    if isinstance(kind, str) and kind in KINDS:
        return kind
    listed = isinstance(kind, Sequence | np.ndarray | pd.Index) and not isinstance(kind, str)
    levels = frames.levels_of(kind) if listed else []
    if len(set(levels)) != len(levels) or len(levels) < 2:
        raise InputError(
            f"Column {name!r} must be one of {', '.join(KINDS)}, or a list of two or more "
            f"different levels in order, not {kind!r}."
        )
    return levels


def _guess(column: Column, x: np.ndarray) -> np.ndarray:
    """Starting latent values for one column of a mixed table, from its cells x, (rows, pixels).

    Each is roughly the mean of a normal variable with variance 1, given the cell that it produced.
    """
    scores = np.array(column.scores)
    if not len(scores):
        return np.zeros(x.shape)
    if column.has_unit:
        position, reach, _ = column.positions(x[:, 0])
        ends = np.nan_to_num([position, position + reach], nan=0, posinf=1e9, neginf=-1e9)
        shares = np.interp(
            ends, np.r_[-1e9, np.arange(len(scores)), 1e9], np.r_[0, special.ndtr(scores), 1]
        )
        return np.where(np.isnan(x), 0, special.ndtri(shares.mean(0))[:, None])
    centre, yes = (scores, x) if column.kind == "categorical" else (-scores, x == column.cells[1])
    share = special.ndtr(centre)
    lift = np.exp(-(centre**2) / 2) / np.sqrt(2 * np.pi) * (yes - share) / (share * (1 - share))
    return centre - centre.mean() * (len(centre) > 1) + np.where(np.isnan(x), 0, lift)
