"""What each command does. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ibpzoo as ibp

from .experiments.demo import run_demo
from .experiments.running import run_study
from .observations import observe
from .reading import read
from .storage import writable
from .writing import write_data, write_table


def demo(options: Namespace) -> None:
    print(run_demo(options.out, options.seed))


def experiment(options: Namespace) -> None:
    settings = {
        name: getattr(options, name) for name in ("seed", "settings", "draws", "stimuli", "ratings")
    }
    print(run_study(options.name, options.out, **settings))


def fit(options: Namespace) -> None:
    model = _model(options)
    _check_files([options.data], [options.out, *_picture(options)])
    data, notes = read(options.data, options.variable, options.header)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the fit gives the same warnings
        values = observe(data, model.likelihood)[0]
    likelihood = model.resolved(values, values.shape[1:]).likelihood
    _say(f"{_described(values, notes)} Likelihood: {type(likelihood).__name__}.")
    del values
    settings = ("draws", "warmup", "chains", "seed", "progress")
    result = ibp.fit(model, data, **{name: getattr(options, name) for name in settings})
    result.save(options.out)
    _report(result, options)


def summary(options: Namespace) -> None:
    _picture(options)
    _report(ibp.load(options.fit), options)


def score(options: Namespace) -> None:
    result, data = _opened(options)
    scores = result.score(data).to_pandas().rename_axis("row").to_frame("score")
    write_table(options.out, scores)
    mean = scores["score"].mean()
    print(f"Wrote {len(scores):,} scores to {options.out}. Their mean is {mean:,.2f} nats.")


def encode(options: Namespace) -> None:
    result, data = _opened(options)
    codes = pd.DataFrame(result.encode(data).to_pandas()).rename_axis("row").add_prefix("feature_")
    write_table(options.out, codes)
    print(f"Wrote the codes of {len(codes):,} rows to {options.out}.")


def impute(options: Namespace) -> None:
    result, data = _opened(options)
    write_data(options.out, result.impute(data, options.draws), options.draws is not None)
    what = (
        f"{options.draws:,} completed copies"
        if options.draws
        else "the data, with its gaps filled,"
    )
    print(f"Wrote {what} to {options.out}.")


def locate(options: Namespace) -> None:
    result, data = _opened(options, (".csv",))
    places = result.locate(data).to_dataframe().rename_axis(["row", "feature"]).dropna()
    write_table(options.out, places)
    for path in _picture(options):
        result.plot_parts(data).savefig(path, dpi=120)
    print(f"Wrote where {len(places):,} parts lie to {options.out}.")


def _opened(
    options: Namespace, suffixes: tuple[str, ...] = (".csv", ".npy")
) -> tuple[ibp.Fit, Any]:
    """A saved fit and the rows to give it, once it is sure that the results can be written."""
    if options.out.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {options.out}: end its name in {' or '.join(suffixes)}.")
    _check_files([options.fit, options.data], [options.out, *_picture(options)])
    if options.data is None:
        return ibp.load(options.fit), None
    data, notes = read(options.data, options.variable, options.header)
    if data.ndim > 1 and np.asarray(data).dtype.kind in "biuf":  # or the fit will refuse it
        _say(_described(np.asarray(data), notes))
    return ibp.load(options.fit), data


def _described(values: np.ndarray, notes: list[str]) -> str:
    return (
        f"Read {len(values):,} rows of {' x '.join(map(str, values.shape[1:]))} with "
        f"{np.isnan(values).sum():,} gaps{''.join(f'; {note}' for note in notes)}."
    )


def _model(options: Namespace) -> Any:
    kinds = {"noisy-or": ibp.NoisyOr(), "linear-gaussian": ibp.LinearGaussian(), None: None}
    common: dict[str, Any] = {
        "likelihood": kinds[options.likelihood],
        "max_features": options.max_features,
    }
    if options.model == "ibp":
        for name in "feature_shape", "rotations", "scalings", "flips", "still":
            if getattr(options, name):
                flag = name.replace("_", "-")
                raise ValueError(f"--{flag} is for features that move. Add --model tibp.")
        return ibp.IBP(**common)
    common["feature_shape"] = options.feature_shape
    given = {
        "rotation": options.rotations and ibp.Rotations(options.rotations),
        "size": options.scalings and ibp.Scalings(options.scalings),
        "flip": options.flips and ibp.Flips(),
    }
    poses = {name: transforms for name, transforms in given.items() if transforms}
    moves = [] if options.still else [ibp.Translations()]
    if options.model == "typed":
        if len(poses) < 2:
            raise ValueError(
                "--model typed needs two or more of --rotations, --scalings and --flips."
            )
        return ibp.TypedTransformedIBP(
            types={n: _product([*moves, t]) for n, t in poses.items()}, **common
        )
    if not moves and not poses:
        raise ValueError(
            "--still leaves nothing to transform. Add --rotations, --scalings or --flips."
        )
    return ibp.TransformedIBP(transforms=_product([*moves, *poses.values()]), **common)


def _product(parts: list[Any]) -> Any:
    return functools.reduce(operator.mul, parts)


def _check_files(inputs: list[Path | None], outputs: list[Path]) -> None:
    files = [*{path.resolve() for path in inputs if path}, *map(writable, outputs)]
    if len(set(files)) < len(files):
        raise ValueError(
            "What is read, --out and --plot must be different files. Choose other names."
        )


def _picture(options: Namespace) -> list[Path]:
    """The file for --plot, if there is one, checked before any work is done."""
    if getattr(options, "plot", None) is None:
        return []
    if options.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"Cannot draw to {options.plot}: end its name in .png, .pdf or .svg.")
    return [writable(options.plot)]


def _report(result: ibp.Fit, options: Namespace) -> None:
    print(result.summary())
    for path in _picture(options):
        result.plot_features().savefig(path, dpi=120)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
