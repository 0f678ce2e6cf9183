"""The model that the flags of ``ibpzoo fit`` stand for."""

from __future__ import annotations

import functools
import operator
from argparse import Namespace
from typing import Any

import ibpzoo as ibp


def model_for(options: Namespace) -> Any:
    """The model, or an error that names a flag that does not suit it."""
    kinds = {"noisy-or": ibp.NoisyOr(), "linear-gaussian": ibp.LinearGaussian(), None: None}
    common: dict[str, Any] = {
        "likelihood": kinds[options.likelihood],
        "max_features": options.max_features,
    }
    supervised = options.labels is not None or options.triplets is not None
    name = options.model or ("lpm" if supervised else "ibp")
    if name not in ("tibp", "typed"):
        posing = "feature_shape", "rotations", "scalings", "flips", "still"
        _refuse(options, posing, "is for features that move. Add --model tibp.")
    if name not in ("lpm", "lgm"):
        remedy = "is for hash codes. Give --labels or --triplets, with --model lpm or lgm."
        _refuse(options, ("triplets", "base_codes", "encoder", "kernel"), remedy)
    elif (options.labels is None) == (options.triplets is None):
        raise ValueError(f"--model {name} needs either --labels or --triplets. Give one of them.")
    if name == "lpm":
        _refuse(options, ("likelihood",), "is not for the lpm, which has none. Leave it out.")
        return ibp.SupervisedProbitIBP(
            kernel=options.kernel or "rbf", max_features=options.max_features
        )
    if name == "lgm":
        _refuse(options, ("kernel",), "is for the lpm. Leave it out.")
        if options.likelihood == "noisy-or":
            raise ValueError("--model lgm is linear-Gaussian. Leave out --likelihood.")
        return ibp.SupervisedGaussianIBP(**common)
    if name == "ibp":
        return ibp.IBP(**common)
    common["feature_shape"] = options.feature_shape
    given = {
        "rotation": options.rotations and ibp.Rotations(options.rotations),
        "size": options.scalings and ibp.Scalings(options.scalings),
        "flip": options.flips and ibp.Flips(),
    }
    poses = {kind: transforms for kind, transforms in given.items() if transforms}
    moves = [] if options.still else [ibp.Translations()]
    if name == "typed":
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


def _refuse(options: Namespace, flags: tuple[str, ...], remedy: str) -> None:
    for flag in flags:
        if getattr(options, flag):
            raise ValueError(f"--{flag.replace('_', '-')} {remedy}")


def _product(parts: list[Any]) -> Any:
    return functools.reduce(operator.mul, parts)
