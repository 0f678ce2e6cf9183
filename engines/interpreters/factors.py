"""Reading a run with latent values or amplitudes, whose features are factor loadings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np

from ibpzoo.analysis.loadings import Shares
from ibpzoo.analysis.locating import Parts
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.data.new_data import Rows
from ibpzoo.engines.interpreters.fixed import FixedFeatures
from ibpzoo.inference.graded.rows import amplitudes_of
from ibpzoo.inference.graded.search import is_strong
from ibpzoo.inference.interfaces.link import CutPoints, LatentValues
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.bends import Bends
from ibpzoo.models.columns.bends import bent_by
from ibpzoo.models.columns.distributions import cells_of
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.system.errors import InputError


class LatentFeatures(FixedFeatures):
    """The ``Interpreter`` of a mixed table, whose features act on the latent values."""

    hopeless_r_hat = 1.5

    def activation(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        activation = super().activation(state, rows, z)
        if (found := state.get(Bends)) is None:
            return activation
        table = self.run.likelihood.table
        latent = np.asarray(state.of(LatentValues).latent)[:, rows].T
        return activation + bent_by(
            table, found.bends, cells_of(table, latent, state.of(CutPoints).cuts)
        )

    def fitted_cells(self, state: State, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        if not self.run.likelihood.latent:  # only the missing values are latent
            return super().fitted_cells(state, rows, x)
        return np.asarray(state.of(LatentValues).latent)[:, rows].T

    def shares(self, features: np.ndarray, usage: np.ndarray, chains: np.ndarray) -> Shares:
        likelihood = self.run.likelihood
        sizes = self._sizes(usage)
        owners = likelihood.owners(features.shape[1])
        levels = np.bincount(owners)[owners]
        loadings = likelihood.contrasts(features) * sizes[:, None]
        variances = (loadings**2).sum(0) + self._noise(chains) ** 2
        spread = np.sqrt(np.bincount(owners, variances)[owners] / levels)
        loadings /= spread
        return Shares(spread, sizes, loadings, (loadings**2 / levels).sum(1) / (owners[-1] + 1))

    def standardised(self, values: np.ndarray, shares: Shares | None) -> np.ndarray:
        """Express ``values`` over a mixed table's latent columns in their standard deviations.

        ``shares`` holds those deviations. If it is None, or the data is no mixed table, the values
        come back unchanged.
        """
        if shares is None or not self.run.likelihood.latent:
            return values
        return (self.run.likelihood.contrasts(values) / shares.spread).astype(values.dtype)

    def quick_errors(self, found: Relabelled, sample: Sample) -> None:
        return None

    def rebuilt(
        self, found: Relabelled, total: np.ndarray, inputs: Mapping[str, Any]
    ) -> np.ndarray:
        """The typical flat rows, in the user's units, whose features add up to ``total``.

        A mixed table's cells are their medians, and other data's are their means.

        Args:
            found: the fit's reported features.
            total: (rows, pixels), the sum of each row's features, without the offset.
            inputs: the rows' known inputs, for each of the model's parts by name.
        """
        run = self.run
        if not isinstance(run.likelihood, Mixed):
            return super().rebuilt(found, total, inputs)
        cuts = run.draws.kept()["cuts"][found.agrees].mean((0, 1))
        latent = (found.offset + total) * cast(Shares, found.shares).spread
        return run.likelihood.cells(
            latent + run.baseline(self.reported(found), inputs), cuts, run.units
        )

    def take_apart(self, found: Relabelled, rows: Rows) -> Parts:
        raise InputError(
            "The parts of a mixed table are not pictures. Use plot_features or report."
        )

    def _sizes(self, usage: np.ndarray) -> np.ndarray:
        """The standard deviation over rows of each feature's load, z times amplitude.

        ``usage`` is the share of the rows that have each feature.
        """
        prior = self.amplitude_prior
        return np.sqrt((usage - (usage * (prior.mean if prior else 1)) ** 2).clip(0))

    def _noise(self, chains: np.ndarray) -> np.ndarray:
        """The noise's standard deviation in the kernels' units, averaged over the ``chains``.

        ``chains`` indexes the run's chains. A fixed noise is only converted to those units.
        """
        draws = self.run.draws.kept().get("noise")
        noise = (
            cast(Any, self.run.likelihood).noise if draws is None else draws[chains].mean((0, 1))
        )
        return noise / self.run.units.scale


class GradedFeatures(LatentFeatures):
    """The ``Interpreter`` of features with amplitudes. Faint ones come and go, and are left out."""

    outlier_spread = 3
    most_rows: ClassVar[float] = math.inf
    """A feature is reported only if it would be beyond chance in this many rows."""

    def loads(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        return z * np.asarray(amplitudes_of(state))[:, rows]

    def mean_loads(self, state: State) -> np.ndarray:
        return super().mean_loads(state) * (self.run.model.amplitudes != "signed")

    def is_strong(self, features: np.ndarray, usage: np.ndarray, chain: int) -> np.ndarray:
        """Which features explain more than chance, or than one column's own noise, would.

        The others fit as well as none at all, so they come and go, and slowly.

        Args:
            features: (features, pixels), one chain's mean features.
            usage: the share of the rows that have each feature.
            chain: the chain's number, whose noise the features are compared with.
        """
        pixels = features.shape[1]
        squares = (features * self._sizes(usage)[:, None] / self._noise(np.array([chain]))) ** 2
        ties = np.zeros_like(squares)
        np.maximum.at(ties.T, self.run.likelihood.owners(pixels), (squares / (1 + squares)).T)
        return is_strong(ties, min(self.run.rows, self.most_rows), pixels)

    def importance(self, occurrences: np.ndarray, shares: Shares | None) -> np.ndarray:
        return cast(Shares, shares).explained

    def fills_any_truncation(self, found: Relabelled) -> bool:
        return 2 * len(found.features) <= self.run.states.size

    def take_apart(self, found: Relabelled, rows: Rows) -> Parts:
        run = self.run
        if run.likelihood.latent:
            return super().take_apart(found, rows)
        loads = self.encode(found, rows.unnamed, amplitudes=True)
        images = loads[..., None] * found.features
        baseline = run.baseline(self.reported(found), rows.inputs) * run.units.scale
        rebuilt = (images.sum(1) + found.offset + baseline).reshape(rows.values.shape)
        present = self.encode(found, rows.unnamed) > 0.5
        return Parts(None, present, images.reshape(*loads.shape, *run.item), rebuilt)
