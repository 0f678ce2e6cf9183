"""An update of a hash code: what its fit is given, and how much its bits then count.

Old bits are noise for a new class, and they outvote any few new ones. So the new bits only tell
each new class from the others and from all that went before, and they are repeated until they
outvote that noise. All bits then count the same, as they do in faiss. Among the old classes, which
share one new code, the old bits still decide.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.hashing.keeping import rows_to_keep
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervised_probit import SupervisedProbitIBP
from ibpzoo.models.supervision.decoding import PENALTY, QUERIES, Ridge, nearest_accuracy
from ibpzoo.models.supervision.judging import mean_average_precision
from ibpzoo.models.supervision.labels import Code, Earlier, Supervision, as_tags, classes_of
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

BUDGET = 8
"""An update adds at most this many bits, or three times the fewest that number its classes."""

MOST_REPEATED = 128
"""Repeats bring an update to at most this many bits. Past that, its bits weigh more instead."""

JUDGED = 1000
"""How much the new bits must count is judged on at most this many rows."""

PRECISION_GIVEN = 0.002
"""Repeating stops once mean average precision is this near to what any number would give."""

HEAVIEST = 2.0**14
"""No bit weighs more than this many times the lightest, or that one would be lost in the sum."""


def prepared(
    old: HashCode, values: np.ndarray | None, X: np.ndarray, labels: Any, base_codes: Any
) -> tuple[Supervised, np.ndarray, Supervision]:
    """Set up the fit that adds bits to a hash code for some new labelled rows.

    Args:
        old: the hash code to extend.
        values: its training data, or None if that was not saved.
        X: the new rows.
        labels: a class label for each new row.
        base_codes: the new rows' base bits, or None if the code extends none.

    Returns:
        The model, the rows to fit, and their supervision. The rows are some old ones, and then X.
    """
    if as_tags(labels, len(X)) is not None:
        raise InputError(
            "update takes one label for each row, and not tags. To extend a code by tags, fit them "
            "with base_codes=fit.hash(X)."
        )
    (new_classes, new_names) = classes_of(labels, len(X))
    old_supervision = old.supervision
    if not new_names:
        raise InputError("labels has no label that is not missing. Give the new rows' classes.")
    rows, kept = _old_rows(old_supervision, values, len(X))
    before = (
        old_supervision.classes.clip(0)
        if old_supervision.classes.max() < 0
        else old_supervision.classes
    )
    names = list(
        old_supervision.names or (f"earlier class {number}" for number in range(before.max() + 1))
    )
    known = list(names)
    numbers = [_class_of(name, names, len(known)) for name in new_names]
    classes = np.r_[before[rows], np.array([*numbers, -1])[new_classes]]

    # The Gaussian model could not tell where a set of classes lies from its one mean.
    groups = np.arange(len(names))
    if len(names) > len(known) and isinstance(old.model, SupervisedProbitIBP):
        groups = (groups - len(known) + 1).clip(0)
    shares = old_supervision.earlier.shares if old_supervision.earlier else np.ones(len(before))
    totals = np.bincount(before[old_supervision.known], shares[old_supervision.known])
    shares = totals[before[rows]] / np.bincount(before[rows])[before[rows]]
    widths = np.full(len(before), len(old.weights))
    if old_supervision.earlier:
        widths[: len(old_supervision.earlier.widths)] = old_supervision.earlier.widths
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
    """Return an update's run with its new bits repeated to outvote the old ones, or dropped.

    With no new class, the bits are dropped unless they retrieve better than the old code.

    Args:
        run: the update's finished run.
        x: its flat rows, the kept old ones first.
        new_classes: whether the update brought a class that the old code did not know.
    """
    supervision: Any = run.setup.supervision
    code = supervision.code
    earlier = supervision.earlier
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
        votes = _votes_needed(supervision)
        copies = int(np.clip(votes, 1, max(MOST_REPEATED // len(code.weights), 1)))
        code = _repeated(code._replace(weights=code.weights * (votes / copies)), copies)
    return run.replace(supervision=supervision._replace(code=code))


def _votes_needed(supervision: Any) -> float:
    """How many times an update's bits must count, to retrieve as well as if they always decided."""
    code, earlier = supervision.code, supervision.earlier
    rows = np.random.default_rng(0).permutation(np.flatnonzero(supervision.known))[:JUDGED]
    bits = np.c_[earlier.bits, code.training][rows]

    def precision(votes: float) -> float:
        weights = np.r_[earlier.weights, votes * code.weights]
        return mean_average_precision(bits, bits, supervision.classes[rows], weights)

    most = HEAVIEST * earlier.weights.min() / code.weights.max()
    enough = precision(most) - PRECISION_GIVEN
    votes = 1
    while votes < most and precision(votes) < enough:
        votes = max(votes + 1, 5 * votes // 4)
    return min(votes, most)


def _repeated(code: Code, copies: int) -> Code:
    """A code that has each of its bits so many times over."""
    encoder = code.encoder
    names = {"class_codes"} if "class_codes" in encoder else {"weights", "bias", "codes"}
    tiled = {name: np.tile(encoder[name], copies) for name in names & encoder.keys()}
    if "codes" in encoder:  # a code's score is a sum over its bits
        tiled |= {name: tiled[name] / copies for name in ("weights", "bias")}
    return Code(encoder | tiled, *(np.tile(array, copies) for array in code[1:]))


def _is_better(run: Sampled, x: np.ndarray) -> bool:
    """Return whether an update classifies its new rows clearly better than the old code did.

    Each new row is left out in turn. ``x`` holds the update's flat rows, the kept old ones first.
    Only the probit model can pass.
    """
    supervision: Any = run.setup.supervision
    rows = np.flatnonzero(supervision.classes >= 0)
    kept = len(supervision.earlier.widths)
    old = rows[:kept]
    new = rows[kept:][:QUERIES]
    if not isinstance(run.model, SupervisedProbitIBP):
        return False
    bits = supervision.earlier.bits
    members = np.eye(len(supervision.names))[supervision.classes[rows]]
    before = nearest_accuracy(bits[new], bits[old], new, old, supervision.classes)
    guesses = Ridge(run.model.features_for(x[rows])).left_out(
        members, np.searchsorted(rows, new), PENALTY
    )
    after = np.mean(guesses.argmax(1) == supervision.classes[new])
    return bool(after - before > 2 * np.sqrt(max(before * (1 - before), 1e-9) / len(new)))


def _old_rows(
    supervision: Supervision, values: np.ndarray | None, arriving: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and the values of the old training rows that an update fits again.

    Args:
        supervision: the old fit's, which already holds such rows if its data was too large to save.
        values: the old training data, or None if it was not saved.
        arriving: how many new rows the update has.
    """
    if supervision.kept is not None:
        return supervision.kept
    if values is None:
        raise InputError(
            "An update needs some of this fit's rows, and an earlier release did not save them. "
            "Fit again, or fit some old rows and the new ones with base_codes=fit.hash(X)."
        )
    rows = rows_to_keep(supervision, arriving)
    return rows, values[rows]


def _model(old: Supervised, groups: int) -> Supervised:
    """Return the model for an update: the old one, less what was resolved from its rows.

    Its budget of bits suits ``groups``, the number of sets of classes to tell apart. It has no
    neighbourhood term, as the old bits keep any neighbourhoods.
    """
    budget = max(BUDGET, 3 * math.ceil(math.log2(groups)))
    resets: Any = {"_basis": None} if isinstance(old, SupervisedProbitIBP) else {}
    return old.replace(strength=None, neighbourhood=0.0, max_features=budget, **resets)


def _class_of(label: str, names: list[str], known: int) -> int:
    """Return the position of a label among the class ``names``, appending it to them if it is new.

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
    """Normalise a class label for comparison, removing spare spaces and a whole number's padding.

    A table with missing labels turns 3 into 3.0, and a form may turn it into 03.
    """
    whole = re.fullmatch(r"([-+]?\d+)(\.0*)?", name.strip())
    return str(int(whole[1])) if whole else " ".join(name.split())
