"""An update of a hash code: what its fit is given, and the weight that its bits then get.

Old bits are noise for a new class, and they outvote any few new ones. So the new bits only tell
each new class from the others and from all that went before, and they weigh more than the old ones
together. Among the old classes, which share one new code, the old bits still decide.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.hashing.keeping import rows_to_keep
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervised_probit import SupervisedProbitIBP
from ibpzoo.models.supervision.decoding import PENALTY, QUERIES, Ridge, nearest_accuracy
from ibpzoo.models.supervision.labels import Earlier, Supervision, as_tags, classes_of
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

BUDGET = 8
"""An update adds at most this many bits, or three times the fewest that number its classes."""

HEAVIEST = 2.0**14
"""No bit weighs more than this many times the lightest, or that one would be lost in the sum."""


def prepared(
    old: HashCode, values: np.ndarray | None, X: np.ndarray, labels: Any, base_codes: Any
) -> tuple[Supervised, np.ndarray, Supervision]:
    """The model, the rows and the labels of the fit that adds the new bits."""
    if as_tags(labels, len(X)) is not None:
        raise InputError(
            "update takes one label for each row, and not tags. To extend a code by tags, fit them "
            "with base_codes=fit.hash(X)."
        )
    (own, own_names) = classes_of(labels, len(X))
    given = old.supervision
    if not own_names:
        raise InputError("labels has no label that is not missing. Give the new rows' classes.")
    rows, kept = _old_rows(given, values, len(X))
    before = given.classes.clip(0) if given.classes.max() < 0 else given.classes
    names = list(given.names or (f"earlier class {c}" for c in range(before.max() + 1)))
    known = list(names)
    numbers = [_class_of(name, names, len(known)) for name in own_names]
    classes = np.r_[before[rows], np.array([*numbers, -1])[own]]

    # The Gaussian model could not tell where a set of classes lies from its one mean.
    groups = np.arange(len(names))
    if len(names) > len(known) and isinstance(old.model, SupervisedProbitIBP):
        groups = (groups - len(known) + 1).clip(0)
    shares = given.earlier.shares if given.earlier else np.ones(len(before))
    totals = np.bincount(before[given.known], shares[given.known])
    shares = totals[before[rows]] / np.bincount(before[rows])[before[rows]]
    widths = np.full(len(before), len(old.weights))
    if given.earlier:
        widths[: len(given.earlier.widths)] = given.earlier.widths
    earlier = Earlier(
        old.encoders,
        old.weights,
        np.r_[old.training_bits[rows], old.hash(X.reshape(len(X), -1), base_codes)],
        old.stored,
        widths[rows],
        np.r_[shares, np.ones(len(X))],
        groups,
    )
    empty = np.zeros((len(classes), 0), bool)
    supervision = Supervision(empty, empty, empty, classes, tuple(names), earlier=earlier)
    return _model(old.model, groups.max() + 1), np.concatenate([kept, X]), supervision


def weighed(run: Sampled, x: np.ndarray, new_classes: bool) -> Sampled:
    """The run with its bits' weights. With no new class, bits must retrieve better to stay."""
    given: Any = run.setup.supervision
    code = given.code
    earlier = given.earlier
    if not new_classes and not _is_better(run, x):
        encoder = {name: code.encoder[name] for name in ("fill", "low", "gain")}
        encoder |= {"weights": np.zeros((len(encoder["fill"]), 0)), "bias": np.zeros(0)}
        code = code._replace(
            encoder=encoder,
            columns=code.columns[:0],
            weights=code.weights[:0],
            training=code.training[:, :0],
        )
    elif len(code.weights) and len(earlier.weights):
        usual = [code.training[given.groups == g].mean(0) > 0.5 for g in set(given.groups) - {-1}]
        apart = pdist(np.array(usual) * code.weights, "cityblock")
        factor = (
            math.floor(earlier.weights.sum() / apart[apart > 0].min(initial=code.weights.sum())) + 1
        )
        most = HEAVIEST * earlier.weights.min() / code.weights.max()
        code = code._replace(weights=code.weights * min(factor, most))
    return run.replace(supervision=given._replace(code=code))


def _is_better(run: Sampled, x: np.ndarray) -> bool:
    """Whether the new rows, when left out, get their class clearly more often than before."""
    given: Any = run.setup.supervision
    rows = np.flatnonzero(given.classes >= 0)
    kept = len(given.earlier.widths)
    old = rows[:kept]
    new = rows[kept:][:QUERIES]
    if not isinstance(run.model, SupervisedProbitIBP):
        return False
    bits = given.earlier.bits
    members = np.eye(len(given.names))[given.classes[rows]]
    before = nearest_accuracy(bits[new], bits[old], new, old, given.classes)
    guesses = Ridge(run.model.features_for(x[rows])).left_out(
        members, np.searchsorted(rows, new), PENALTY
    )
    after = np.mean(guesses.argmax(1) == given.classes[new])
    return bool(after - before > 2 * np.sqrt(max(before * (1 - before), 1e-9) / len(new)))


def _old_rows(
    given: Supervision, values: np.ndarray | None, arriving: int
) -> tuple[np.ndarray, np.ndarray]:
    if given.kept is not None:
        return given.kept
    if values is None:
        raise InputError(
            "An update needs some of this fit's rows, and an earlier release did not save them. "
            "Fit again, or fit some old rows and the new ones with base_codes=fit.hash(X)."
        )
    rows = rows_to_keep(given, arriving)
    return rows, values[rows]


def _model(old: Supervised, groups: int) -> Supervised:
    """The old model, less what was resolved from its rows. The old bits keep any neighbourhoods."""
    budget = max(BUDGET, 3 * math.ceil(math.log2(groups)))
    own: Any = {"_basis": None} if isinstance(old, SupervisedProbitIBP) else {}
    return old.replace(strength=None, neighbourhood=0.0, max_features=budget, **own)


def _class_of(label: str, names: list[str], known: int) -> int:
    """The number of a label's class among the names, to which a new class is added.

    A label that differs from one of the first ``known`` names only in case is refused.
    """
    if label in names:
        return names.index(label)
    same = [number for number, name in enumerate(names) if _key(name) == _key(label)]
    if len(same) == 1:
        return same[0]
    if near := [name for name in names[:known] if _key(name).casefold() == _key(label).casefold()]:
        raise InputError(
            f"The label {label!r} may be the known class {near[0]!r}, or a new class. If it is "
            f"that class, write it as {near[0]!r}. If it is new, give it a name of its own."
        )
    names.append(label)
    return len(names) - 1


def _key(name: str) -> str:
    """A label without its padding. A table with missing labels turns 3 into 3.0, or a form 03."""
    whole = re.fullmatch(r"([-+]?\d+)(\.0*)?", name.strip())
    return str(int(whole[1])) if whole else " ".join(name.split())
