"""``Outline``: what a fit must remember of a user's program, to be read without its code."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ibpzoo.inference.general.density import Site
from ibpzoo.programs.built_in import settled_by_data
from ibpzoo.programs.program import Program


class Outline(NamedTuple):
    """The sites of a fitted program, and how they follow the features. It holds only plain values.

    Attributes:
        name: the function's name.
        presence, breaks: the names of Z's site, and of the site of the sticks' breaks.
        sites: every site that is drawn or derived, but for the breaks, with its axes.
        latent: those that are sampled, but for Z.
        above_breaks: those that the breaks' prior depends on, such as α.
        observed: the observed sites that have a row axis.
        exchangeable: whether the features' order matters to nothing but their sticks.
        signed: the sites in which one feature's values may all change sign together.
        adrift: the deterministic sites that change with the features' order, along no axis.
        keywords: the names of the function's keyword arguments.
        by_row: those that have an entry for each row.
        other_sizes: the lengths of the other axes of the keyword arguments that are arrays.
        needs_training_rows: whether an ibpzoo model in it codes new rows by the training rows.
        columns: the names of the columns of each keyword argument that was a DataFrame.
        heights: each site's log density at one fixed state, which tell it from other programs.
    """

    name: str
    presence: str
    breaks: str
    sites: dict[str, Site]
    latent: tuple[str, ...]
    above_breaks: tuple[str, ...]
    observed: dict[str, Site]
    exchangeable: bool
    signed: tuple[str, ...]
    adrift: tuple[str, ...]
    keywords: tuple[str, ...]
    by_row: tuple[str, ...]
    other_sizes: tuple[int, ...]
    needs_training_rows: bool
    columns: dict[str, list[str]]
    heights: dict[str, float]

    @classmethod
    def of(cls, program: Program) -> Outline:
        """The outline of a program on its training data."""
        structure, symmetries = program.structure, program.symmetries
        shapes = {name: _shape(value) for name, value in program.call.kwargs.items()}
        observed = {name: structure.sites[name] for name in structure.observed}
        return cls(
            program.call.name,
            structure.presence,
            structure.breaks,
            {structure.presence: structure.sites[structure.presence], **symmetries.sites},
            tuple(structure.latent),
            program.target.above_breaks,
            {name: site for name, site in observed.items() if site.row_axis is not None},
            symmetries.exchangeable,
            symmetries.signed,
            symmetries.adrift,
            tuple(shapes),
            tuple(name for name, shape in shapes.items() if shape[:1] == (program.rows,)),
            tuple(sorted({size for shape in shapes.values() for size in shape[1:]})),
            bool(settled_by_data(structure)),
            dict(program.call.columns),
            {name: float(term.sum(dtype=float)) for name, term in program.example.terms.items()},
        )

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Outline:
        """The outline whose ``_asdict()`` has been through JSON, which turns tuples into lists."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in plain.items()
        }
        for group in "sites", "observed":
            fields[group] = {
                name: Site(tuple(shape), row_axis, tuple(feature_axes))
                for name, (shape, row_axis, feature_axes) in plain[group].items()
            }
        return cls(**fields)

    def is_like(self, other: Outline) -> bool:
        """Whether another outline is of the same program and data, as far as can be told."""
        shapes = [{name: one.sites[name].shape for name in one.latent} for one in (self, other)]
        return (
            shapes[0] == shapes[1]
            and self.heights.keys() == other.heights.keys()
            and all(
                math.isclose(height, other.heights[name], rel_tol=2e-5, abs_tol=1e-3)
                for name, height in self.heights.items()
            )
        )

    @property
    def rows(self) -> int:
        """How many training rows there were."""
        return self.sites[self.presence].shape[0]

    @property
    def size(self) -> int:
        """The truncation."""
        return self.sites[self.presence].shape[1]

    @property
    def shared(self) -> list[str]:
        """The sampled sites that have no row axis, and so that new rows share."""
        return [name for name in self.latent if self.sites[name].row_axis is None]

    @property
    def amplitude(self) -> str | None:
        """The sampled site that has a value for each row and feature, as Z has, if there is one."""
        names = (*self.signed, *self.latent)
        like_z = self.sites[self.presence]
        return next((n for n in names if n in self.latent and self.sites[n] == like_z), None)

    @property
    def main(self) -> str | None:
        """The largest shared site with one feature axis, which stands for the features."""
        names = [name for name in self.shared if self.sites[name].feature_axes]
        sites = self.sites
        return max(
            names,
            default=None,
            key=lambda n: (-len(sites[n].feature_axes), math.prod(sites[n].shape)),
        )


def _shape(value: Any) -> tuple[int, ...]:
    """The shape of an array, a table or a list, and () for anything else."""
    return (len(value),) if isinstance(value, list) else tuple(getattr(value, "shape", ()))
