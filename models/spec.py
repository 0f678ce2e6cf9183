"""A model as plain data, for JSON and TOML. Only the classes listed here are ever built from it."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
from collections.abc import Collection
from typing import Any

import numpy as np
import numpyro.distributions as dist

from ibpzoo.models import absent
from ibpzoo.models.common.hyperpriors import Floored
from ibpzoo.models.common.value import Named
from ibpzoo.models.ibp import IBP
from ibpzoo.models.likelihoods.catalogue import likelihoods
from ibpzoo.models.supervised_gaussian import SupervisedGaussianIBP
from ibpzoo.models.supervised_probit import SupervisedProbitIBP
from ibpzoo.models.transformed_ibp import TransformedIBP
from ibpzoo.models.transforms.sets import Flips, Product, Rotations, Scalings, Translations, Warps
from ibpzoo.models.typed_ibp import TypedTransformedIBP
from ibpzoo.system.errors import InputError

MODELS = IBP, TransformedIBP, TypedTransformedIBP, SupervisedGaussianIBP, SupervisedProbitIBP
"""The model classes that a spec can name."""

DEEPEST = 12
"""The deepest nesting that a spec may have. No model needs half this depth."""

_TRANSFORMS = Translations, Rotations, Scalings, Flips, Warps, Product
_PARTS: tuple[Any, ...] = *MODELS, *likelihoods().values(), *_TRANSFORMS

_NAMED = ("types", "tables", "type_prior", "columns")
"""Arguments that are dictionaries, in which a user's name may itself be "type"."""

_PRIORS: dict[Any, tuple[str, ...]] = {
    dist.Beta: ("concentration1", "concentration0"),
    dist.Chi2: ("df",),
    dist.Exponential: ("rate",),
    dist.Gamma: ("concentration", "rate"),
    dist.HalfCauchy: ("scale",),
    dist.HalfNormal: ("scale",),
    dist.InverseGamma: ("concentration", "rate"),
    dist.Kumaraswamy: ("concentration1", "concentration0"),
    dist.LogNormal: ("loc", "scale"),
    dist.LogUniform: ("low", "high"),
    dist.Pareto: ("scale", "alpha"),
    dist.Uniform: ("low", "high"),
    dist.Weibull: ("scale", "concentration"),
    dist.TruncatedNormal: ("loc", "scale", "low", "high"),
    dist.TruncatedCauchy: ("loc", "scale", "low", "high"),
    Floored: ("floor", "scale"),
    # For the offset, and for what TruncatedNormal and TruncatedCauchy return.
    dist.Normal: ("loc", "scale"),
    dist.Cauchy: ("loc", "scale"),
    dist.LeftTruncatedDistribution: ("base_dist", "low"),
    dist.TwoSidedTruncatedDistribution: ("base_dist", "low", "high"),
}
"""The distributions that a spec can hold, each with the names of its arguments."""
_LISTED = [kind.__name__ for kind in _PRIORS][:-5]
"""The priors that error messages suggest: all but the last five, which serve special purposes."""

# A field that a model does not show is worked out from the others, or from the data.
_ARGUMENTS = {p: tuple(f.name for f in dataclasses.fields(p) if f.repr) for p in _PARTS} | _PRIORS
_BY_NAME = {kind.__name__: kind for kind in _ARGUMENTS}


def to_spec(value: Any, allow_code: bool = False) -> Any:
    """A model, a part or a prior as nested dictionaries: its ``type`` and its arguments.

    With ``allow_code``, a user's own likelihood or prior becomes a note that it was there.
    """
    if type(value) in _ARGUMENTS:
        names = _ARGUMENTS[type(value)]
        inside = allow_code and type(value) not in _PRIORS
        arguments = {name: to_spec(getattr(value, name), inside) for name in names}
        return {"type": type(value).__name__, **arguments}
    if allow_code and (note := absent.note_of(value)):
        return note
    if isinstance(value, Named):
        return {name: to_spec(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_spec(item) for item in value]
    if value is None or isinstance(value, int | float | str) or hasattr(value, "dtype"):
        return np.asarray(value).tolist()
    reason = "It holds no code, and so no function of yours."
    if isinstance(value, dist.Distribution):
        reason = f"The priors that it can hold are {', '.join(_LISTED)}."
    raise InputError(f"A file cannot hold a {type(value).__name__}. {reason}")


def has_own_code(model: Any) -> bool:
    """Whether a model has a likelihood or a prior that a file cannot hold."""
    try:
        to_spec(model)
    except InputError:
        return True
    return False


def from_spec(spec: Any) -> Any:
    """Build a model, part or prior from nested dictionaries of its ``type`` and its arguments.

    This is the inverse of ``to_spec``. An argument that is left out takes its default.
    """
    return _build(spec, ())


def from_saved_spec(spec: Any, code: Any) -> Any:
    """Build a saved fit's model from its spec, restoring any likelihood or prior of the user's.

    Args:
        spec: the model as nested dictionaries, with notes in place of the user's own code.
        code: the model from which to take those parts, or None to put placeholders there.
    """

    def with_code(part: Any, path: tuple[str, ...]) -> Any:
        if not isinstance(part, dict) or "type" not in part or {*path} & {*_NAMED}:
            return part
        if part["type"] == absent.TYPE:
            return absent.part_for(code, part, path)
        return {key: with_code(value, (*path, key)) for key, value in part.items()}

    return from_spec(with_code(spec, ()))


def _build(spec: Any, path: tuple[str, ...]) -> Any:
    """Build the object that one node of a spec describes, checking it and all that it holds.

    A dictionary becomes a model, part or prior, a list is built item by item, and anything else is
    returned as it is. ``path`` is the keys that lead to the node, for error messages.
    """
    if len(path) > DEEPEST:
        raise InputError(f"{'.'.join(path[:4])}... is nested too deeply. No model needs that.")
    if isinstance(spec, list):
        return [_build(item, (*path, str(i))) for i, item in enumerate(spec)]
    if isinstance(spec, str) and path[-1:] in (("likelihood",), ("transforms",)):
        name = _nearest(spec, _expected(path)) or _expected(path)[0]
        raise InputError(f'{path[-1]} must be a table. Write {{type = "{name}"}}, for one.')
    if not isinstance(spec, dict):
        return spec
    where = f"In {'.'.join(path)}" if path else "At the top"
    kind = _kind(spec, where, _expected(path))
    name = kind.__name__
    allowed = _ARGUMENTS[kind]
    for key in spec:
        if key not in ("type", *allowed):
            raise InputError(
                f"{where}, {name} has no key {key!r}. {_advice(key, kind, bool(path))}"
            )
    for key, parameter in inspect.signature(kind).parameters.items():
        if parameter.default is parameter.empty and key not in spec:
            raise InputError(f"{where}, {name} needs the key {key!r}. Add it.")
    arguments = {
        key: {label: _build(item, (*path, key, label)) for label, item in value.items()}
        if key in _NAMED and isinstance(value, dict)
        else _build(value, (*path, key))
        for key, value in spec.items()
        if key != "type"
    }
    try:
        return _prior(kind, arguments) if kind in _PRIORS else kind(**arguments)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{where}: {error}") from error


def _expected(path: tuple[str, ...]) -> list[str]:
    """The class names to suggest in an error, for the place in a spec that ``path`` leads to."""
    if not path:
        return [kind.__name__ for kind in MODELS]
    if path[0] in ("transforms", "types"):
        return [kind.__name__ for kind in _TRANSFORMS]
    return list(likelihoods()) if path == ("likelihood",) else [*_LISTED, "Normal"]


def _kind(spec: dict[str, Any], where: str, expected: list[str]) -> Any:
    """The class that a spec's ``type`` key names. A missing or unknown type raises an InputError.

    Args:
        spec: the dictionary that describes one model, part or prior.
        where: the words that begin an error message, such as "In likelihood".
        expected: the class names to suggest in that message.
    """
    name = spec.get("type")
    choices = f"It must be one of {', '.join(expected)}."
    if name is None:
        if near := next((key for key in spec if _nearest(key, ["type"]) and key != "types"), None):
            raise InputError(f"{where}, there is no key {near!r}. Did you mean 'type'?")
        raise InputError(f"{where}, the key 'type' is missing. {choices}")
    if not isinstance(name, str) or name not in _BY_NAME:
        near = _nearest(str(name), expected)
        advice = f"Did you mean {near!r}?" if near else choices
        raise InputError(f"{where}, there is a part of unknown type {name!r}. {advice}")
    return _BY_NAME[name]


def _advice(key: str, kind: Any, nested: bool) -> str:
    """The hint that ends the error message about an unknown key in a spec.

    Args:
        key: the unknown key.
        kind: the class that has no such argument.
        nested: whether the key is in a nested table, and not at the top of the spec.
    """
    allowed = _ARGUMENTS[kind]
    if nested and any(key in _ARGUMENTS[model] for model in MODELS):
        # In TOML, a key belongs to the last [table] above it.
        return "It is a model's key, so put it at the top, above the first [table]."
    keys = f"Its keys are {', '.join(allowed)}." if allowed else "It takes none."
    if near := _nearest(key, allowed):
        return f"Did you mean {near!r}?"
    owners = [part.__name__ for part in _PARTS if key in _ARGUMENTS[part]]
    return f"That is a key of {' and '.join(owners)}. {keys}" if owners else keys


def _nearest(word: str, choices: Collection[str]) -> str | None:
    """The choice that a misspelt word is closest to, ignoring case, or None if none is close."""
    plain = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.strip().lower(), plain, 1)
    return plain[matches[0]] if matches else None


def _prior(kind: Any, arguments: dict[str, Any]) -> Any:
    """Build a NumPyro distribution of class ``kind`` from a spec's arguments, after checking them.

    Numbers and lists in ``arguments`` are converted to floats and arrays in place.
    """
    for key, value in arguments.items():
        if key == "base_dist" and type(value) in (dist.Normal, dist.Cauchy):
            continue
        array = np.array(value, object)
        if key == "base_dist" or not all(type(cell) in (int, float) for cell in array.flat):
            what = "a Normal or a Cauchy" if key == "base_dist" else "a number, or a list of them"
            raise InputError(f"{key} must be {what}, not {value!r}.")
        arguments[key] = array.astype(float) if array.ndim else float(value)
        open_ended = key == "high" and "Truncated" in kind.__name__ and np.all(array == np.inf)
        if not (open_ended or np.isfinite(arguments[key]).all()):
            raise InputError(f"{key} must be finite.")
    kind(**arguments, validate_args=True)
    # A prior that validates is a different pytree, so a loaded fit would compile everything again.
    prior = kind(**arguments)
    if np.any(np.greater_equal(getattr(prior, "low", -np.inf), getattr(prior, "high", np.inf))):
        raise InputError("low must be below high. Give both.")
    return prior
