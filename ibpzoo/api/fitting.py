"""``fit``: the one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, overload

from ibpzoo.api.result import Fit
from ibpzoo.api.running import Options, run_chains, warn_of
from ibpzoo.choosing.choice import Unchosen
from ibpzoo.io.annotated import from_anndata
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.model import Model
from ibpzoo.sampler.sharding import Shard
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import PathLike

if TYPE_CHECKING:
    from ibpzoo.api.program_fit import ProgramFit


@overload
def fit(model: Any = None, X: None = None, **options: Any) -> Fit: ...


@overload
def fit(model: Model | Unchosen | None, X: Any, **options: Any) -> Fit: ...  # type: ignore[overload-overlap]


@overload
def fit(model: Callable[..., Any], X: Any, **options: Any) -> ProgramFit: ...


def fit(  # type: ignore[misc]
    model: Any = None,
    X: Any = None,
    *,
    model_kwargs: Mapping[str, Any] | None = None,
    covariates: Any = None,
    labels: Any = None,
    triplets: Any = None,
    base_codes: Any = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    shard: Shard = False,
) -> Fit | ProgramFit:
    """Find the features of some data by MCMC, and return them as a ``Fit``.

    ``fit(X)`` chooses the model from the data, and the summary says which and why. With ``labels``
    or ``triplets`` it learns a hash code. ``fit(model, X)`` fits the model that it is given.

    Args:
        model: an ``IBP``, a transformed model or a supervised one. Or a NumPyro function that calls
            ``buffet`` or one of those, for which the result is a ``ProgramFit``.
        X: an array, DataFrame, DataArray, SciPy sparse matrix or AnnData, with rows on axis 0 and
            NaN for what is missing. Two axes are a table or signals, three are images, and
            four are colour images. With no model, one axis is a recording.
        model_kwargs: for a function, which is called as ``model(X, **model_kwargs)``.
        covariates: for an ``IBP``, known variables of each row, as a DataFrame or an array of
            numbers or categories. Their effects on the columns are estimated as ``Fit.slopes``.
        labels: for a supervised model, each row's class, or None or NaN if that is unknown. A 0/1
            table of two or more columns gives tags, and rows that share more of them are nearer.
        triplets: in place of labels, (triplets, 3) positions in X: a row, its neighbour, and a row
            that is not its neighbour.
        base_codes: for a supervised model, (rows, bits) of 0/1 or ±1: a code to extend.
        draws: exact sweeps kept from each chain. By default 2,000 to 100, by the data's size,
            and more if the chains agree but mix slowly.
        warmup: the most steps before the draws. Seven eighths may go to the search, which stops
            when it finds nothing more. By default 800, or fewer for large data.
        chains: how many search and sample independently. The verdict needs two or more.
        seed: on one machine's CPU, the same seed gives the same draws.
        progress: whether to show the phase and the time left. By default, a bar on a terminal or
            in a notebook. Elsewhere, True writes occasional lines.
        checkpoint: a file to save to as the run goes. If it is there already, the same call
            carries on from it, and ends with the draws of an unbroken run.
        shard: True spreads the rows over all of JAX's devices. ``(address, count, id)`` first
            joins that many processes, which each make this call with their own rows as X.

    Ctrl-C during sampling returns the draws so far, with a warning.

    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    >>> ibp.fit(X, draws=200, seed=0).features.shape
    (3, 36)
    """
    model, X = _model_and_data(model, X)
    options = Options(
        chains=whole_number("chains", chains, 1),
        draws=draws if draws is None else whole_number("draws", draws, 1),
        warmup=warmup if warmup is None else whole_number("warmup", warmup, 0),
        seed=seed if seed is None else whole_number("seed", seed, 0),
        progress=progress,
        checkpoint=checkpoint,
        shard=shard,
    )
    supervision = {"labels": labels, "triplets": triplets, "base_codes": base_codes}
    if not isinstance(model, Model | Unchosen):
        # These are imported only now, so that a built-in model's fit does not wait for them.
        from ibpzoo.api.program_fit import ProgramFit
        from ibpzoo.api.program_running import run_program

        for name, value in {"covariates": covariates, **supervision}.items():
            if value is not None:
                raise InputError(f"Give a function its {name} as model_kwargs={{{name!r}: ...}}.")
        fitted, program, interrupted = run_program(model, X, model_kwargs, options)
        program_fit = ProgramFit._of(fitted, program, interrupted)
        program_fit._warn(interrupted)
        return program_fit
    if model_kwargs:
        raise InputError(
            "model_kwargs is for a NumPyro function of your own. Give any other model its "
            "covariates, labels, triplets or base_codes as arguments of fit."
        )
    outcome = run_chains(model, from_anndata(X), supervision, {"covariates": covariates}, options)
    result = Fit._of(outcome)
    warn_of(result._verdict, outcome.interrupted)
    return result


def _model_and_data(model: Any, X: Any) -> tuple[Any, Any]:
    """The first two arguments of ``fit`` as a model and its data. A lone one is the data."""
    if X is None:
        if model is None or callable(model):
            raise TypeError("fit needs data, as in fit(X) or fit(IBP(), X).")
        return Unchosen(), model
    if model is None or isinstance(model, Unchosen):
        return model or Unchosen(), X
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            f"fit takes a model first, as in fit(IBP(), X), but it got {type(model).__name__}. For "
            "a hash code, write fit(X, labels=y)."
        )
    return model, X
