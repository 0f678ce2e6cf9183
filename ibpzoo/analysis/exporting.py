"""A fit's draws, in the forms that NumPyro and ArviZ take."""

from __future__ import annotations

import os
import tempfile
import warnings
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from ibpzoo.analysis import prediction
from ibpzoo.analysis.posterior_draws import spread
from ibpzoo.data.new_data import RowData
from ibpzoo.sampler.run import Sampled

USUAL_DRAWS = 100
"""How many draws are taken from each chain, when something is worked out for every row under
each."""

_DERIVED = "n_active", "log_joint", "aligned_features", "loadings", "correlations"
"""What the posterior holds besides the sites of the NumPyro model."""


def arviz() -> ModuleType:
    """Import and return ArviZ. That waits until this call, as nothing else needs it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces its successor
        try:
            import arviz
        except OSError:  # and fails if it cannot note that in the user's cache folder
            from unittest.mock import patch

            with (
                tempfile.TemporaryDirectory() as cache,
                patch.dict(os.environ, XDG_CACHE_HOME=cache),
            ):
                import arviz
    return arviz


def for_numpyro(run: Sampled, posterior: xr.Dataset, by_chain: bool) -> dict[str, np.ndarray]:
    """Return the posterior draws of the model's sites, as ``MCMC.get_samples`` gives them.

    With ``by_chain`` each starts with (chain, draw) axes. Otherwise the chains are concatenated.
    """
    derived = *_DERIVED, *run.engine.derived, *["alpha"] * isinstance(run.model.alpha, float)
    sites = posterior.drop_vars(derived, errors="ignore")
    return {str(name): as_numpyro(site.values, by_chain) for name, site in sites.items()}


def as_numpyro(draws: np.ndarray, by_chain: bool) -> np.ndarray:
    """Return a site's (chain, draw, ...) draws in 32 bits, and unless ``by_chain`` in one chain."""
    # Z is stored as bytes, in which a user's Z.T @ Z would overflow.
    draws = draws.astype(np.int32 if draws.dtype.kind == "i" else np.float32)
    return draws if by_chain else draws.reshape(-1, *draws.shape[2:])


def for_arviz(
    run: Sampled,
    posterior: xr.Dataset,
    values: np.ndarray | None,
    log_likelihood: bool,
    posterior_predictive: bool,
    draws: int | None,
) -> Any:
    """Return the fit as ArviZ's ``InferenceData``, or as a ``DataTree`` from ArviZ 1.0 on.

    Every group has the same draws.

    Args:
        posterior: the kept draws of every site.
        values: the training data, or None if it was not saved. The two flags below need it.
        log_likelihood: whether to add each row's log-likelihood under each draw.
        posterior_predictive: whether to add a replicate of the data under each draw.
        draws: how many to take from each chain. None is all, or ``USUAL_DRAWS`` with either flag.
    """
    axes = run.axes
    stored = posterior.sizes["draw"]
    chains = np.arange(run.chains)
    by_row = log_likelihood or posterior_predictive
    picks = sorted(
        spread(stored, run.chains * (draws or (USUAL_DRAWS if by_row else stored)), chains)
    )
    if len(picks) < run.chains * stored:
        posterior = posterior.isel(draw=[pick.draw for pick in picks if pick.chain == 0])
    if not posterior.sizes["feature"]:
        posterior = posterior.drop_dims("feature")
    stats = {"lp": posterior["log_joint"], "n_active": posterior["n_active"]}
    if rates := run.draws.acceptance:
        results = np.stack(list(rates.values()), -1)[:, posterior["draw"].values]
        coords = {"chain": chains, "draw": posterior["draw"], "move": list(rates)}
        stats["acceptance_rate"] = xr.DataArray(results, coords, list(coords))
    groups = {"posterior": posterior, "sample_stats": xr.Dataset(stats)}

    def over_draws(array: np.ndarray, dims: tuple[str, ...]) -> xr.Dataset:
        array = array.reshape(run.chains, -1, *axes.shape[: len(dims)])
        labelled = axes.label(array, ("chain", "draw", *dims), "X")
        return labelled.assign_coords(chain=chains, draw=posterior["draw"]).to_dataset()

    if values is not None:
        groups["observed_data"] = axes.label(values.copy(), axes.dims, "X").to_dataset()
    if by_row and values is not None:
        data = RowData(values, run.setup.inputs)
    if log_likelihood:
        if run.setup.supervision:
            warnings.warn(
                "The log-likelihood is of X alone. Triplets tie the rows together, so leaving one "
                "out by loo is only a rough guide. Prefer score on rows that the fit has not seen.",
                stacklevel=3,
            )
        results = prediction.log_likelihoods(run, picks, data)
        groups["log_likelihood"] = over_draws(results, axes.dims[:1])
    if posterior_predictive:
        results = prediction.replicates(run, picks, data)
        groups["posterior_predictive"] = over_draws(results, axes.dims)
    return as_arviz(groups)


def as_arviz(groups: dict[str, xr.Dataset]) -> Any:
    """Return some groups as ArviZ's ``InferenceData``, or as a ``DataTree`` from ArviZ 1.0 on."""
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
