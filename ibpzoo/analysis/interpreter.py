"""``Interpreter``: what the analysis asks of an engine about its states and its features."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from ibpzoo.analysis.loadings import Shares
from ibpzoo.analysis.locating import Explained, Locator, Parts
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.analysis.trials import Errors
from ibpzoo.data.new_data import Rows
from ibpzoo.inference.core.align import Flips
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import State
from ibpzoo.sampler.run import Run, Sampled
from ibpzoo.system.errors import InputError


class Details(NamedTuple):
    """What there is to say of one reported feature, besides its values and its share of the rows.

    Attributes:
        type: the name of its likeliest type, and that type's probability, if the model has types.
        occurrences: how often it occurs in all the rows, if it can do so more than once in a row.
    """

    type: tuple[str, float] | None = None
    occurrences: float | None = None


class Reconstruction(NamedTuple):
    """A few rows, each beside what a fit makes of it.

    Attributes:
        x: the rows, or only the start of long ones.
        present: (rows, K), which reported features each has.
        means: the mean of the data given those.
        occurrences: each occurrence of a feature, if the rows hold lists of them.
    """

    x: np.ndarray
    present: np.ndarray
    means: np.ndarray
    occurrences: Explained | None = None


class Interpreter(abc.ABC):
    """Reads one run for the host. The defaults suit binary features that are fixed in place.

    The methods about a chain's state serve a run in any phase. The others need its draws.
    """

    hopeless_r_hat: ClassVar[float] = math.inf
    """Beyond this R-hat, more draws would cost too much and mend too little."""
    outlier_spread: ClassVar[float] = 1
    """How many times as strongly as any training row a new row may plausibly have a feature."""

    def __init__(self, run: Run) -> None:
        self.run = cast(Sampled, run)

    # A chain's state, in NumPy and with no padding of its pixels.

    @abc.abstractmethod
    def activation(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(rows, pixels): the offset plus those features of some training rows that ``z`` marks."""

    def occurrence_counts(self, state: State) -> np.ndarray:
        """(features,): how often each feature occurs in all the rows."""
        return np.asarray(state.z).sum(1)

    def mean_loads(self, state: State) -> np.ndarray:
        """(features,): about how much of each feature the average row has."""
        return np.asarray(state.z).sum(1) / self.run.axes.shape[0]

    def fitted_cells(self, state: State, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        """What the activation of some training rows is compared with, given their flat values."""
        centre, scale = self.run.model.data_units(self.run.units, self.run.item)
        return (x - centre) / scale

    def outlines(self, state: State, values: np.ndarray) -> np.ndarray:
        """What some features add to an image, from their values with the channels last."""
        return values

    # The features that are reported.

    @property
    @abc.abstractmethod
    def flips(self) -> Flips:
        """Whether a negated feature is the same feature, and what must change with it."""

    def is_strong(self, features: np.ndarray, usage: np.ndarray, chain: int) -> np.ndarray:
        """Which of a chain's mean ``features``, in this share of the rows, are worth reporting."""
        return np.ones(len(features), bool)

    def shares(self, features: np.ndarray, usage: np.ndarray, chains: np.ndarray) -> Shares | None:
        """The loadings of mean ``features`` under these chains' noise, if the model has any."""
        return None

    def occurrences(self, by_row: np.ndarray, mean_of: Callable[[str], np.ndarray]) -> np.ndarray:
        """How often each feature occurs, given ``by_row`` how many rows have it.

        ``mean_of`` gives the posterior mean of a site that has a value for each feature.
        """
        return by_row

    def importance(self, occurrences: np.ndarray, shares: Shares | None) -> np.ndarray:
        """What the features are put in order of, largest first."""
        return occurrences

    def in_users_units(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The kernels' flat features as users see them, and their masks if they have any."""
        return features * self.run.units.scale, None

    def standardised(self, values: np.ndarray, shares: Shares | None) -> np.ndarray:
        """Values over the pixels in the units that are reported, if those are not the data's."""
        return values

    def aligned(
        self, at: tuple[Any, ...], shifted: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Some kept draws of a feature, flat and in the user's units.

        Args:
            at: the chain, and the draws and columns in which the feature is.
            shifted: lays flat features, one for each draw, onto the reported one.
        """
        return shifted(self._drawn_features[at])

    @functools.cached_property
    def _drawn_features(self) -> np.ndarray:
        features = self.run.draws.kept()["features"]
        return features.reshape(*features.shape[:3], -1)

    @abc.abstractmethod
    def reported(self, found: Relabelled) -> PosteriorDraw:
        """The reported features as if they were a draw, with each hyperparameter at its mean."""

    def details(self, found: Relabelled, k: int) -> Details:
        """What a summary, a plot or a report says of reported feature k."""
        return Details()

    # The verdict.

    @property
    def notes(self) -> list[str]:
        """Warnings of the engine's own, which do not change the verdict."""
        return []

    def splits(self, found: Relabelled) -> list[list[int]]:
        """Sets of reported features, whose sum another chain has as a different set."""
        return []

    def fills_any_truncation(self, found: Relabelled) -> bool:
        """Whether a full truncation means nothing, as faint features would fill any."""
        return False

    def quick_errors(self, found: Relabelled, sample: Sample) -> Errors | None:
        """The errors of a converged fit on hidden cells, if it can get them without compiling."""
        return None

    def leverages(self, found: Relabelled, rows: np.ndarray) -> np.ndarray:
        """How much each training row has swayed the features towards itself, from 0 to 1."""
        return np.zeros(len(rows))

    def excerpt(self, x: np.ndarray, cells: int) -> np.ndarray:
        """Flat rows as (rows, *item), cut to about this many cells if they may have any size."""
        return x.reshape(len(x), *self.run.item)

    # Rows.

    def levelled(self, x: np.ndarray) -> np.ndarray:
        """New flat rows at the training data's level, if each may have a level of its own."""
        return x

    def training_means(self, missing: np.ndarray) -> np.ndarray | None:
        """The means of these cells of the flat training rows, if the run can give them."""
        return None

    def summed(self, found: Relabelled, loads: np.ndarray) -> np.ndarray:
        """(rows, pixels): what the reported features add up to, given (rows, K) codes or loads."""
        return loads @ found.features

    @abc.abstractmethod
    def rebuilt(
        self, found: Relabelled, total: np.ndarray, inputs: Mapping[str, Any]
    ) -> np.ndarray:
        """The typical flat rows whose reported features add up to ``total``, given their inputs."""

    @abc.abstractmethod
    def take_apart(self, found: Relabelled, rows: Rows) -> Parts:
        """The likeliest explanation of a few rows, as pictures."""

    def reconstructed(self, found: Relabelled, rows: Rows) -> Reconstruction:
        """A few rows as the report shows them."""
        parts = self.take_apart(found, rows)
        return Reconstruction(rows.values, parts.present, parts.rebuilt)

    def locator(self, found: Relabelled) -> Locator:
        """What finds the reported features in rows. It is refused if they have no places."""
        raise InputError(
            "The features of an IBP are always in the same place. Use encode for which rows have "
            "them, or fit a TransformedIBP."
        )
