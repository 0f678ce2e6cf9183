"""``Interpreter``: what the analysis asks of an engine about its states and its features."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from ibpzoo.analysis import prediction
from ibpzoo.analysis.loadings import Shares
from ibpzoo.analysis.locating import Explained, Locator, Parts
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.analysis.trials import Errors
from ibpzoo.data.new_data import RowData, Rows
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
    """A few rows of data, each with the fit's reconstruction of it.

    Attributes:
        x: the rows, or only the start of long ones.
        present: (rows, K), which reported features each has.
        means: the mean of each row given its features.
        occurrences: each occurrence of a feature, if the rows hold lists of them.
    """

    x: np.ndarray
    present: np.ndarray
    means: np.ndarray
    occurrences: Explained | None = None


class Interpreter(abc.ABC):
    """Reads an engine's states and features for the analysis, which knows no engine itself.

    The defaults suit binary features that are fixed in place.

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
        """Return the offset plus the placed features of some training rows, as (rows, pixels).

        Args:
            rows: the rows' positions in the training data.
            z: (features, rows), which of the state's features to include in each of those rows.
        """

    def occurrence_counts(self, state: State) -> np.ndarray:
        """(features,): how often each feature occurs in all the rows."""
        return np.asarray(state.z).sum(1)

    def mean_loads(self, state: State) -> np.ndarray:
        """(features,): about the mean over the rows of each feature's z times its amplitude."""
        return np.asarray(state.z).sum(1) / self.run.axes.shape[0]

    def fitted_cells(self, state: State, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the (rows, pixels) values that some training rows' activation is meant to match.

        By default they are the data, standardised to the kernels' units.

        Args:
            rows: the rows' positions in the training data.
            x: their flat values, in the user's units.
        """
        centre, scale = self.run.model.data_units(self.run.units, self.run.item)
        return (x - centre) / scale

    def outlines(self, state: State, values: np.ndarray) -> np.ndarray:
        """Return what each feature adds to an image, by which shifted copies are recognised.

        ``values`` holds some of the state's features, with the channels last. Features that add up
        are returned as they are.
        """
        return values

    def every_row_has_all(self, states: list[State]) -> bool:
        """Whether the chains' searched ``states`` suggest that every row has every feature."""
        return False

    # The features that are reported.

    @property
    @abc.abstractmethod
    def flips(self) -> Flips:
        """Whether a negated feature is the same feature, and what must change with it."""

    def is_strong(self, features: np.ndarray, usage: np.ndarray, chain: int) -> np.ndarray:
        """Mark which of one chain's features are strong enough to report. By default, all are.

        Args:
            features: (features, values), the chain's mean of each.
            usage: the share of the rows that have each.
            chain: the chain's number.
        """
        return np.ones(len(features), bool)

    def can_leave_out(self, features: np.ndarray, usage: np.ndarray, unstable: np.ndarray) -> bool:
        """Whether the features that some chain lacks are too weak to report, or to disagree about.

        Args:
            features: (features, values), the mean of each lasting feature of one chain.
            usage: the share of the rows that have each.
            unstable: marks those that another chain lacks.
        """
        return False

    def shares(self, features: np.ndarray, usage: np.ndarray, chains: np.ndarray) -> Shares | None:
        """Return the features' loadings and shares of variance, or None if the model has none.

        Args:
            features: (features, values), the mean of each.
            usage: the share of the rows that have each.
            chains: marks the chains whose noise is used.
        """
        return None

    def occurrences(self, by_row: np.ndarray, mean_of: Callable[[str], np.ndarray]) -> np.ndarray:
        """Return how many times each feature occurs in all the rows.

        Args:
            by_row: how many rows have each feature, which is the answer if none can repeat.
            mean_of: gives, by name, the posterior mean of a site with a value for each feature.
        """
        return by_row

    def importance(self, occurrences: np.ndarray, shares: Shares | None) -> np.ndarray:
        """Return a score for each feature, by which they are reported in order, largest first.

        By default it is ``occurrences``, how often each occurs. A model with loadings may use their
        ``shares`` of the variance.
        """
        return occurrences

    def in_users_units(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Convert flat features from the kernels' units to the user's.

        Returns:
            The features, and their masks, which are None unless the features are opaque.
        """
        return features * self.run.units.scale, None

    def standardised(self, values: np.ndarray, shares: Shares | None) -> np.ndarray:
        """Convert (..., pixels) ``values`` to the units that are reported, if not the data's own.

        ``shares`` holds each pixel's spread, if the model has loadings. By default nothing changes.
        """
        return values

    def aligned(
        self, at: tuple[Any, ...], shifted: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return one feature's kept draws, aligned with its reported form, in the user's units.

        Args:
            at: the chain, and the draws and columns in which the feature is.
            shifted: lays flat features, one for each draw, onto the reported one.
        """
        return shifted(self._drawn_features[at])

    @functools.cached_property
    def _drawn_features(self) -> np.ndarray:
        """The kept draws of the features' values, flattened to (chain, draw, stick, values)."""
        features = self.run.draws.kept()["features"]
        return features.reshape(*features.shape[:3], -1)

    @abc.abstractmethod
    def reported(self, found: Relabelled) -> PosteriorDraw:
        """Return the reported features as a posterior draw, with hyperparameters at their means."""

    def details(self, found: Relabelled, k: int) -> Details:
        """Return reported feature k's type and count of occurrences, if the model has them."""
        return Details()

    def peaks(self, found: Relabelled) -> np.ndarray:
        """Return the pixel of its frame at which each reported feature is furthest from 0."""
        frame = math.prod(self.run.layout.feature[:2])
        channels = math.prod(self.run.layout.feature[2:])
        return np.abs(found.features).reshape(-1, frame, channels).max(2).argmax(1)

    # The verdict.

    @property
    def notes(self) -> list[str]:
        """Warnings of the engine's own, which do not change the verdict."""
        return []

    def splits(self, found: Relabelled) -> list[list[int]]:
        """Return groups of reported features whose sum another chain splits in another way.

        Each group is a list of feature numbers. By default there are none.
        """
        return []

    def fills_any_truncation(self, found: Relabelled) -> bool:
        """Whether a full truncation means nothing, as faint features would fill any."""
        return False

    def quick_errors(self, found: Relabelled, sample: Sample) -> Errors | None:
        """Return a converged fit's squared errors on hidden cells of a sample of training rows.

        The result is None if they cannot be had without compiling.
        """
        return None

    def leverages(self, found: Relabelled, rows: np.ndarray) -> np.ndarray:
        """How much each training row has swayed the features towards itself, from 0 to 1.

        ``rows`` holds positions in the training data. By default every leverage is 0.
        """
        return np.zeros(len(rows))

    def excerpt(self, x: np.ndarray, cells: int) -> np.ndarray:
        """Reshape the flat rows ``x`` to (rows, *item), cropping them if the model allows it.

        A model whose rows may have any size crops each to about ``cells`` cells.
        """
        return x.reshape(len(x), *self.run.item)

    # Rows.

    def levelled(self, x: np.ndarray) -> np.ndarray:
        """Shift the new flat rows ``x`` to the training data's level, if each may have its own.

        By default they are returned as they are.
        """
        return x

    def encode(self, found: Relabelled, data: RowData, amplitudes: bool = False) -> np.ndarray:
        """Return the probability that each row has each reported feature, as (rows, K).

        With ``amplitudes`` it is the mean of presence times amplitude.
        """
        return prediction.encode(self.run, found, data, amplitudes)

    def training_means(self, missing: np.ndarray) -> np.ndarray | None:
        """Return the posterior means of some training cells, or None if the run has not kept them.

        ``missing`` is (rows, pixels), and marks the cells that are wanted.
        """
        return None

    def summed(self, found: Relabelled, loads: np.ndarray) -> np.ndarray:
        """Return each row's weighted sum of the reported features, as (rows, pixels).

        ``loads`` is (rows, K), and holds the weights: codes, or codes times amplitudes.
        """
        return loads @ found.features

    @abc.abstractmethod
    def rebuilt(
        self, found: Relabelled, total: np.ndarray, inputs: Mapping[str, Any]
    ) -> np.ndarray:
        """Return the typical flat rows of data for given sums of the reported features.

        Args:
            found: the reported features.
            total: (rows, pixels), what the features add up to in each row, without the offset.
            inputs: the rows' known inputs, such as covariates, by name.
        """

    @abc.abstractmethod
    def take_apart(self, found: Relabelled, rows: Rows) -> Parts:
        """Split a few rows into an image of each feature in their likeliest explanation."""

    def reconstructed(self, found: Relabelled, rows: Rows) -> Reconstruction:
        """Return a few rows with their features and their reconstructions, for the report."""
        parts = self.take_apart(found, rows)
        return Reconstruction(rows.values, parts.present, parts.rebuilt)

    def locator(self, found: Relabelled) -> Locator:
        """Return the object that finds where the reported features lie in rows.

        Raises:
            InputError: if the model's features do not move.
        """
        raise InputError(
            "The features of an IBP are always in the same place. Use encode for which rows have "
            "them, or fit a TransformedIBP."
        )
