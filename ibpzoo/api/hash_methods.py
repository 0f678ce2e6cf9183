"""The methods of ``Fit`` that only a supervised fit has: its hash code."""

from __future__ import annotations

import os
import warnings
from typing import Any, Self

import numpy as np
import xarray as xr

from ibpzoo.api.anonymous import OLD_ANCHORS
from ibpzoo.api.base import FitBase
from ibpzoo.api.running import Options
from ibpzoo.api.updating import updated
from ibpzoo.data.new_data import check_order
from ibpzoo.hashing.encoder import holds_rows
from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.io.storage import write_encoder
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.system.errors import InputError


class HashMethods(FitBase):
    """Hashing, searching and updating. Any other fit refuses them, and says why."""

    @property
    def bit_weights(self) -> xr.DataArray:
        """Supervised: the weight of each bit of ``hash``, with any base bits first."""
        weights = self._hashing("bit_weights", AttributeError).weights
        return xr.DataArray(weights.copy(), {"bit": np.arange(len(weights))}, "bit", "bit_weights")

    @property
    def triplets(self) -> np.ndarray:
        """Supervised: (triplets, 3), those that were given, or were drawn from the labels."""
        return self._hashing("triplets", AttributeError).supervision.triplets.copy()

    def hash(self, X: Any, base_codes: Any = None) -> np.ndarray:
        """Supervised: (n, bits) of booleans. Any base bits come first, as they were given.

        The encoder was fixed when the fit ended, so a row always gets the same bits.
        """
        check_order(X, base_codes=base_codes)
        return self._hashing("hash").hash(self._matched(X, {}).flat, base_codes)

    def nearest(
        self,
        X: Any,
        k: int,
        *,
        base_codes: Any = None,
        database: Any = None,
        weighted: bool = True,
        average: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Supervised: the distances and positions, each (n, k), of the codes nearest each row's.

        Args:
            X: the rows to search for.
            k: how many codes to return for each, nearest first. Ties are broken at random, but
                always in the same way.
            base_codes: the rows' base bits, if the fit extends a code.
            database: codes from ``hash``. By default, those of the training rows, and then of
                each update's. It may be a list of arrays, whose older codes have fewer bits.
                Positions then count through them in order.
            weighted: whether a bit that differs costs its ``bit_weights``, or 1.
            average: whether to average the distances over draws of the rows' bits and the weights.
        """
        check_order(X, base_codes=base_codes)
        x = self._matched(X, {}).flat
        return self._hashing("nearest").nearest(x, k, base_codes, database, weighted, average)

    def update(
        self,
        X: Any,
        labels: Any,
        *,
        base_codes: Any = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Supervised: a new fit that also knows these rows, which may be of new classes.

        Its ``hash`` starts with this fit's bits, unchanged. It keeps the few old rows that it
        needs. ``base_codes`` are the new rows' base bits, if the first fit had any.
        """
        check_order(X, labels=labels, base_codes=base_codes)
        old = self._hashing("update")
        rows = self._matched(X, {})
        seed = seed if seed is None else whole_number("seed", seed, 0)
        options = Options(seed=seed, progress=progress)
        return self._of(updated(old, self._values, rows, labels, base_codes, options))

    def save_encoder(self, path: str | os.PathLike[str]) -> None:
        """Supervised: write the arrays from which a few lines of NumPy give ``hash``'s own bits.

        They hold each column's mean and range, and blends of several rows, but no training row.
        """
        code = self._hashing("save_encoder")
        if any(map(holds_rows, code.encoders)):
            warnings.warn(OLD_ANCHORS, stacklevel=2)
        write_encoder(path, code.exported)

    def predictive(self, codes: Any) -> xr.Dataset:
        """The ``mean`` and ``sd`` of a new row that has each of these codes, noise included.

        It is for a ``SupervisedGaussianIBP``. ``codes`` are from ``hash``, or are its new bits.
        """
        moments = self._hashing("predictive").predictive(codes)
        axes = self._run.axes
        coords = {dim: labels for dim, labels in axes.coords.items() if dim != axes.dims[0]}
        shaped = [(axes.dims, a.reshape(-1, *axes.shape[1:])) for a in moments]
        return xr.Dataset(dict(zip(("mean", "sd"), shaped, strict=True)), coords)

    def _hashing(self, use: str, error: type[Exception] = InputError) -> HashCode:
        if not isinstance(self._findings, HashCode):
            raise error(
                f"{use} needs a supervised fit, and this one is of {type(self.model).__name__}. "
                "Fit a SupervisedProbitIBP with labels, or use encode for this model's codes."
            )
        return self._findings
