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
    """The methods of a supervised ``Fit`` for hashing, searching and updating its code.

    Any other fit refuses them, and says why.
    """

    @property
    def bit_weights(self) -> xr.DataArray:
        """Supervised: the weight of each bit of ``hash``, with any base bits first."""
        weights = self._hashing("bit_weights", AttributeError).weights
        return xr.DataArray(weights.copy(), {"bit": np.arange(len(weights))}, "bit", "bit_weights")

    @property
    def triplets(self) -> np.ndarray:
        """Supervised: the triplets that were given, or were drawn from the labels.

        The shape is (triplets, 3): the positions of a row, its neighbour and a non-neighbour.
        """
        return self._hashing("triplets", AttributeError).supervision.triplets.copy()

    def hash(self, X: Any, base_codes: Any = None) -> np.ndarray:
        """Supervised: the hash code of each row of X, as (n, bits) of booleans.

        The encoder was fixed when the fit ended, so a row always gets the same bits.

        Args:
            X: the rows to hash, with the training data's columns.
            base_codes: (n, base bits), the rows' bits of the code that the fit extends, if it
                extends one. They come first in the result, as they were given.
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
        """Supervised: find the ``k`` hash codes that are nearest to each row's own code.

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

        Returns:
            The distances, and the codes' positions in the database. Each has the shape (n, k).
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
        """Supervised: a new fit whose hash code has extra bits, learned from more labelled rows.

        Its ``hash`` starts with this fit's bits, unchanged. It keeps the few old rows that it
        needs.

        Args:
            X: the new rows, with the training data's columns.
            labels: each new row's class, which may be one that this fit has not seen.
            base_codes: the new rows' base bits, if the first fit had any.
            seed: makes the update repeatable. By default, a fresh one is chosen.
            progress: whether to show the time left. By default, on a terminal or in a notebook.
        """
        check_order(X, labels=labels, base_codes=base_codes)
        old = self._hashing("update")
        rows = self._matched(X, {})
        seed = seed if seed is None else whole_number("seed", seed, 0)
        options = Options(seed=seed, progress=progress)
        return self._of(updated(old, self._values, rows, labels, base_codes, options))

    def save_encoder(self, path: str | os.PathLike[str]) -> None:
        """Supervised: write the hash encoder's arrays to the .npz file at ``path``.

        From them, a few lines of NumPy give the same bits as ``hash``. They hold each column's mean
        and range, and blends of several rows, but no training row.
        """
        code = self._hashing("save_encoder")
        if any(map(holds_rows, code.encoders)):
            warnings.warn(OLD_ANCHORS, stacklevel=2)
        write_encoder(path, code.exported)

    def predictive(self, codes: Any) -> xr.Dataset:
        """The ``mean`` and ``sd`` of a new row that has each of these hash codes, noise included.

        Only a fit of a ``SupervisedGaussianIBP`` can give them.

        Args:
            codes: (n, bits), either whole codes from ``hash`` or only the bits that this fit added.
        """
        moments = self._hashing("predictive").predictive(codes)
        axes = self._run.axes
        coords = {dim: labels for dim, labels in axes.coords.items() if dim != axes.dims[0]}
        shaped = [(axes.dims, moment.reshape(-1, *axes.shape[1:])) for moment in moments]
        return xr.Dataset(dict(zip(("mean", "sd"), shaped, strict=True)), coords)

    def _hashing(self, use: str, error: type[Exception] = InputError) -> HashCode:
        """The fit's hash code, or an error if the fit is not supervised.

        Args:
            use: the method or property that needs the code, to name in the message.
            error: the type of exception to raise.
        """
        if not isinstance(self._findings, HashCode):
            raise error(
                f"{use} needs a supervised fit, and this one is of {type(self.model).__name__}. "
                "Fit a SupervisedProbitIBP with labels, or use encode for this model's codes."
            )
        return self._findings
