"""A fit's draws, in the forms that NumPyro and ArviZ take."""

from __future__ import annotations

import warnings
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from . import prediction
from .givens import Givens, spread
from .run import Run

USUAL_DRAWS = 100
"""From each chain, when something is worked out for every row under each."""

_DERIVED = "n_active", "log_joint", "aligned_features"


def arviz() -> ModuleType:
    """ArviZ, imported only now, as nothing else needs it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces its successor
        import arviz
    return arviz


def for_numpyro(run: Run, posterior: xr.Dataset, by_chain: bool) -> dict[str, np.ndarray]:
    """The model's sites, as ``MCMC.get_samples`` gives them."""
    sites = posterior.drop_vars([*_DERIVED, *["alpha"] * isinstance(run.model.alpha, float)])
    return {
        # Z is stored as bytes, in which a user's Z.T @ Z would overflow.
        str(name): a.values.astype(np.int32 if a.dtype.kind == "i" else np.float32).reshape(
            a.shape if by_chain else (-1, *a.shape[2:])
        )
        for name, a in sites.items()
    }


def for_arviz(
    run: Run,
    posterior: xr.Dataset,
    values: np.ndarray | None,
    log_likelihood: bool,
    posterior_predictive: bool,
    draws: int | None,
) -> Any:
    """The container of whichever ArviZ is installed. Every group has the same draws."""
    axes, there, chains = run.axes, posterior.sizes["draw"], np.arange(run.chains)
    by_row = log_likelihood or posterior_predictive
    picks = sorted(
        spread(there, run.chains * (draws or (USUAL_DRAWS if by_row else there)), chains)
    )
    if len(picks) < run.chains * there:
        posterior = posterior.isel(draw=[pick.draw for pick in picks if pick.chain == 0])
    if not posterior.sizes["feature"]:
        posterior = posterior.drop_dims("feature")
    stats = {"lp": posterior["log_joint"], "n_active": posterior["n_active"]}
    groups = {"posterior": posterior, "sample_stats": xr.Dataset(stats)}

    def over_draws(array: np.ndarray, dims: tuple[str, ...]) -> xr.Dataset:
        array = array.reshape(run.chains, -1, *axes.shape[: len(dims)])
        labelled = axes.label(array, ("chain", "draw", *dims), "X")
        return labelled.assign_coords(chain=chains, draw=posterior["draw"]).to_dataset()

    if values is not None:
        groups["observed_data"] = axes.label(values.copy(), axes.dims, "X").to_dataset()
    if by_row:
        assert values is not None
        givens, x = Givens(run), values.reshape(len(values), -1)
    if log_likelihood:
        if run.supervision is not None:
            warnings.warn(
                "The log-likelihood is of X alone. Triplets tie the rows together, so leaving one "
                "out by loo is only a rough guide. Prefer score on rows that the fit has not seen.",
                stacklevel=3,
            )
        each = prediction.log_likelihoods(givens, picks, x)
        groups["log_likelihood"] = over_draws(each, axes.dims[:1])
    if posterior_predictive:
        each = prediction.replicates(givens, picks, x)
        groups["posterior_predictive"] = over_draws(each, axes.dims)
    # ArviZ expects every dimension to have labels.
    groups = {
        name: group.assign_coords(
            {dim: np.arange(size) for dim, size in group.sizes.items() if dim not in group.coords}
        )
        for name, group in groups.items()
    }
    if arviz().__version__.startswith("0."):
        return arviz().InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
