"""The model that the flags of ``ibpzoo fit`` stand for, or point to."""

from __future__ import annotations

import functools
import operator
from argparse import Namespace
from typing import Any

import ibpzoo as ibp
from ibpzoo.choosing.choice import Unchosen
from ibpzoo.io.spec_files import read_spec
from ibpzoo.models.likelihoods.catalogue import likelihoods
from ibpzoo.models.model import Model
from ibpzoo.models.supervised import Supervised
from ibpzoo.system.errors import InputError

_POSING = (
    *("feature_shape", "rotations", "scalings", "flips", "still", "anchored"),
    *("repeats", "edges", "spacing"),
)
"""The flags that apply only to models whose features are transformed."""

_LEFT_TO_THE_DATA = "heavy_tails", "anchored", "ink", "spacing"
"""Flags that say something even when they are turned off, or are 0."""


def model_for(options: Namespace) -> Model | Unchosen:
    """The model that the flags of ``ibpzoo fit`` describe, or that their --spec file states.

    If they say nothing of it but its truncation, it is left to the data.

    A flag that does not suit the model is refused by name.
    """
    if options.spec is not None:
        stated = (
            "model",
            "likelihood",
            "amplitudes",
            "heavy_tails",
            "ink",
            "max_features",
            "kernel",
            "neighbourhood",
            *_POSING,
        )
        _refuse(options, stated, "cannot be given with --spec. State it in that file instead.")
        if options.known_features is not None:
            raise InputError("--known cannot be given with --spec. State it in that file instead.")
        model = read_spec(options.spec)
        _check_supervision(options, type(model).__name__, isinstance(model, Supervised))
        return model
    kinds = {kind.flag: kind for kind in likelihoods().values()}
    if options.likelihood not in (None, *kinds):
        raise InputError(
            f"--likelihood must be one of {', '.join(kinds)}, not {options.likelihood!r}."
        )
    common: dict[str, Any] = {
        "likelihood": options.likelihood and kinds[options.likelihood](),
        "max_features": options.max_features,
    }
    if options.known_features is not None:
        is_other = options.heavy_tails is not None or options.ink is not None
        if options.likelihood not in (None, "counts") or is_other:
            raise InputError("--known is for --likelihood counts.")
        common["likelihood"] = ibp.Counts(known=ibp.read(options.known_features, categories=False))
    if options.heavy_tails is not None:
        kind: Any = kinds[options.likelihood or "linear-gaussian"]
        if kind not in (ibp.LinearGaussian, ibp.Mixed):
            raise InputError("--heavy-tails is for --likelihood linear-gaussian or mixed.")
        common["likelihood"] = kind(heavy_tails=options.heavy_tails)
    if options.ink is not None:
        if options.likelihood not in (None, "noisy-or") or options.heavy_tails is not None:
            raise InputError("--ink is for --likelihood noisy-or.")
        common["likelihood"] = ibp.NoisyOr(ink=options.ink)
    supervised = options.labels is not None or options.triplets is not None
    moving = options.repeats or options.likelihood == "opaque"
    name = options.model or ("lpm" if supervised else "tibp" if moving else "ibp")
    if name not in ("tibp", "typed"):
        _refuse(options, _POSING, "is for features that move. Add --model tibp.")
    if name in ("lpm", "lgm"):
        _refuse(options, ("amplitudes",), "is not for hash codes. Leave it out.")
    if options.still:
        _refuse(
            options,
            ("repeats", "edges", "spacing"),
            "is for features that move. Leave out --still.",
        )
    _check_supervision(options, f"--model {name}", name in ("lpm", "lgm"))
    if name == "lpm":
        _refuse(
            options,
            ("likelihood", "heavy_tails", "ink"),
            "is not for the lpm, which has none. Leave it out.",
        )
        return ibp.SupervisedProbitIBP(
            kernel=options.kernel or "rbf",
            max_features=options.max_features,
            neighbourhood=options.neighbourhood,
        )
    if name == "lgm":
        _refuse(options, ("kernel",), "is for the lpm. Leave it out.")
        if options.likelihood not in (None, "linear-gaussian"):
            raise InputError("--model lgm is linear-Gaussian. Leave out --likelihood.")
        return ibp.SupervisedGaussianIBP(**common, neighbourhood=options.neighbourhood)
    common["amplitudes"] = False if options.amplitudes == "none" else options.amplitudes
    if not (options.model or moving or common["likelihood"] or options.amplitudes):
        return Unchosen(ibp.IBP(**common).max_features)
    if name == "ibp":
        return ibp.IBP(**common)
    names = "feature_shape", "anchored", "repeats", "spacing"
    common |= {name: getattr(options, name) for name in names}
    asked_poses = {
        "rotation": options.rotations and ibp.Rotations(options.rotations),
        "size": options.scalings and ibp.Scalings(options.scalings),
        "flip": options.flips and ibp.Flips(),
    }
    poses = {kind: transforms for kind, transforms in asked_poses.items() if transforms}
    moves = [] if options.still else [ibp.Translations(edges=options.edges)]
    if name == "typed":
        if len(poses) < 2:
            raise InputError(
                "--model typed needs two or more of --rotations, --scalings and --flips."
            )
        return ibp.TypedTransformedIBP(
            types={type_name: _product([*moves, pose]) for type_name, pose in poses.items()},
            **common,
        )
    if not moves and not poses:
        raise InputError(
            "--still leaves nothing to transform. Add --rotations, --scalings or --flips."
        )
    return ibp.TransformedIBP(transforms=_product([*moves, *poses.values()]), **common)


def _check_supervision(options: Namespace, model: str, supervised: bool) -> None:
    """Refuse flags for hash codes on an unsupervised model, and check a supervised one's flags.

    Args:
        options: the parsed flags.
        model: the model's name, for the message.
        supervised: whether it learns a hash code, and so needs either --labels or --triplets.
    """
    if not supervised:
        remedy = "is for hash codes. Give --labels or --triplets, with --model lpm or lgm."
        _refuse(options, ("triplets", "base_codes", "encoder", "kernel", "neighbourhood"), remedy)
    elif (options.labels is None) == (options.triplets is None):
        raise InputError(f"{model} needs either --labels or --triplets. Give one of them.")


def _refuse(options: Namespace, flags: tuple[str, ...], remedy: str) -> None:
    """Raise an error for the first of ``flags`` that the user gave, if they gave any.

    The message is the flag's name followed by ``remedy``.
    """
    for flag in flags:
        value = getattr(options, flag)
        if value or (value is not None and flag in _LEFT_TO_THE_DATA):
            raise InputError(f"--{flag.replace('_', '-')} {remedy}")


def _product(parts: list[Any]) -> Any:
    """The product of several sets of transformations, such as translations and rotations."""
    return functools.reduce(operator.mul, parts)
