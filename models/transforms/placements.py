"""From sets of transformations to the tables that the kernels use."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.spatial

from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.placements.posed import Posed
from ibpzoo.inference.placements.shifts import Shifts
from ibpzoo.models.transforms import geometry
from ibpzoo.models.transforms.geometry import Pose, Step
from ibpzoo.models.transforms.sets import Shape, Transforms
from ibpzoo.system.errors import InputError

MOST_POSES = 4096


class PoseTable(NamedTuple):
    """A placement, and what each of its poses is."""

    placement: Any
    """``Shifts``, ``Posed``, or the ``Places`` of a model with lists."""
    poses: tuple[Step, ...]


class _Laid(NamedTuple):
    """One pose on the item, as in ``Posed``."""

    step: Step
    points: np.ndarray
    reads: np.ndarray
    limits: np.ndarray
    matrix: np.ndarray
    centre: np.ndarray
    is_identity: bool


@functools.lru_cache(maxsize=16)
def lay_out(
    types: tuple[Transforms, ...],
    weights: tuple[float, ...],
    item: Shape,
    feature: Shape | None,
    anchored: bool,
) -> PoseTable:
    """The transformations of every type, in order, with a pose that types share listed once."""
    if (count := sum(transforms.n_poses for transforms in types)) > MOST_POSES:
        raise InputError(
            f"The transformations have {count:,} poses, and the limit is {MOST_POSES:,}: each is "
            "compared with every other. Use fewer rotations and scalings."
        )
    moving = [transforms.moving(item) for transforms in types]
    plain = _shifts(item, feature, frozenset().union(*moving))
    poses = [transforms.poses(item, (feature or item)[:2]) for transforms in types]
    if poses == [[()]] and moving[0]:
        return PoseTable(plain, (Step(),))

    laid: dict[tuple[object, ...], _Laid] = {}
    members: list[list[int]] = [[] for _ in types]
    for own, axes, listed in zip(poses, moving, members, strict=True):
        for pose in own:
            one = _lay(pose, _shifts(item, feature, axes), signal=len(item) == 1)
            key = one.step, one.points.tobytes(), one.reads.tobytes(), one.limits.tobytes()
            laid.setdefault(key, one)
            listed.append(list(laid).index(key))
    shares = np.stack([np.bincount(listed, minlength=len(laid)) for listed in members])
    every = list(laid.values())
    placement = _posed(every, np.array(weights), shares, plain)
    identity = np.array([one.is_identity for one in every])
    if anchored and not identity.all():
        for transforms, listed in zip(types, members, strict=True):
            if not identity[listed].any():
                raise InputError(
                    f"An anchored model needs each feature to be able to appear unchanged, and "
                    f"{transforms!r} has no such pose. Add 0 to the angles, 1 to the factors or a "
                    "warp that changes nothing, or do not anchor the model."
                )
        r_prior = placement.r_prior._replace(identity=identity)
        placement = dataclasses.replace(placement, r_prior=r_prior)
    return PoseTable(placement, tuple(one.step for one in every))


def _shifts(item: Shape, feature: Shape | None, moving: frozenset[int]) -> Shifts:
    space = item[:2]
    frame = (feature or item)[:2]
    spare = [size - own for size, own in zip(space, frame, strict=True)]
    reach = [s + 1 for s in spare] if feature else space
    grid = [n if axis in moving else 1 for axis, n in enumerate(reach)]
    origin = [0 if axis in moving else s // 2 for axis, s in enumerate(spare)]

    def pair(values: Shape | list[int], filler: int) -> tuple[int, int]:
        return (filler, values[0]) if len(values) == 1 else (values[0], values[1])

    channels = item[2] if len(item) == 3 else 1
    moves = pair([axis in moving for axis in range(len(space))], False)
    return Shifts(
        pair(space, 1), pair(frame, 1), channels, pair(grid, 1), pair(origin, 0), moves, not feature
    )


def _lay(pose: Pose, shifts: Shifts, signal: bool) -> _Laid:
    """Centre a posed feature on the item. Along an axis it then moves whole, or is clipped."""
    item = np.array(shifts.item)
    frame = np.array(shifts.frame)
    # Three items wide, which shows whether it fits.
    points = np.indices(tuple(3 * item)).reshape(2, -1).T - item
    points = points[points[:, 0] == 0] if signal else points
    centre = (item - frame) // 2 + (frame - 1) / 2
    reads = geometry.read(pose, shifts.frame, points - centre)
    points = points[reads >= 0]
    reads = reads[reads >= 0]
    first = points.min(0, initial=3 * item.max())
    last = points.max(0, initial=-item.max())
    whole = (first > -item) & (last < 2 * item - 1)
    if not shifts.wraps and all(step.table is None for step in pose):
        # Rounding may have pushed it a pixel aside, and so over an edge within which it fits.
        aside = (item - 1 - first - last) // 2 * whole
        points = points + aside
        first = first + aside
        last = last + aside
        centre = np.where(whole, (first + last) / 2, centre)
    slides = np.array(shifts.moves) & (last - first < item) & (not shifts.wraps)
    kept = (slides | ((points >= 0) & (points < item))).all(1)
    step = geometry.overall(pose)
    if not kept.any():
        raise InputError(
            f"Nothing is left of a feature of {' x '.join(map(str, frame))} pixels in the pose "
            f"with factor {step.factor:g}{f' and warp {step.warp!r}' * bool(step.warp)}. "
            "Leave that pose out, or use a larger feature_shape."
        )
    around = (item - 1) * np.array(shifts.moves) * shifts.wraps
    limits = np.where(slides, [-first, item - 1 - last], [0 * item, around])
    matrix = geometry.linear_part(pose, shifts.frame)
    matrix = np.diag([1, matrix[1, 1]]) if signal else matrix
    pixels = np.arange(frame.prod())
    same = geometry.read(pose, shifts.frame, geometry.offsets(shifts.frame, pixels)) == pixels
    is_identity = bool(same.all() and np.allclose(matrix, np.eye(2)))
    return _Laid(step, points[kept] % item, reads[kept], limits, matrix, centre, is_identity)


def _posed(every: list[_Laid], weights: np.ndarray, shares: np.ndarray, plain: Shifts) -> Posed:
    pixels = math.prod(plain.frame)
    reach = max(len(one.reads) for one in every)
    points = np.zeros((len(every), reach, 2), np.int32)
    reads = np.full((len(every), reach), pixels)
    for i, one in enumerate(every):
        points[i, : len(one.reads)], reads[i, : len(one.reads)] = one.points, one.reads
    limits, matrices = (np.stack([getattr(a, n) for a in every]) for n in ("limits", "matrix"))
    shifts = np.indices(tuple(np.where(plain.moves, plain.item, 1))).reshape(2, -1).T
    fits = ((shifts - limits[:, :1]) % plain.item + limits[:, :1] <= limits[:, 1:]).all(-1)

    # between[p, q] is what must be done to a feature for q to show what p did, inverted.
    inverses = np.linalg.inv(matrices)
    between = np.round(inverses[:, None] @ matrices, 5) + 0.0
    distinct, which = np.unique(between.reshape(-1, 2, 2), axis=0, return_inverse=True)
    kinds = [matrices[share > 0] for share in shares]
    symmetric = np.all([_keeps(own, distinct) for own in kinds], 0)
    together = (shares[:, :, None] > 0) == (shares[:, None] > 0)
    redundant = symmetric[which].reshape(len(every), -1) & together.all(0)
    turns = list(distinct[np.isclose(distinct @ distinct.mT, np.eye(2), atol=1e-4).all((1, 2))])
    turns.sort(key=lambda d: np.abs(d - np.eye(2)).sum())
    return Posed(
        points=points,
        reads=reads.astype(np.int32),
        limits=limits.astype(np.int32),
        middles=np.stack([one.centre for one in every]).astype(np.float32),
        matrices=matrices.astype(np.float32),
        inverses=inverses.astype(np.float32),
        views=np.stack([_view(turn, plain) for turn in turns]),
        redundant=redundant,
        r_prior=TransformPrior.of(weights, shares, fits),
        plain=plain,
        can_repose=not redundant.all(),
        has_origin=not np.allclose(matrices, matrices.round(), atol=1e-6)
        or any(one.step.warp for one in every)
        or bool((limits[:, 1] != limits[0, 1]).any())
        or (plain.moves[0] != plain.moves[1] and bool(np.abs(matrices[:, 0, 1]).max() > 1e-6)),
    )


def _keeps(matrices: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """For each change, whether it takes every one of a set of matrices to one of that set."""
    tree = scipy.spatial.KDTree(matrices.reshape(-1, 4))
    keeps = np.ones(len(changes), bool)
    for matrix in matrices:
        changed = (matrix @ changes[keeps]).reshape(-1, 4)
        keeps[keeps] = tree.query(changed, p=np.inf, distance_upper_bound=1e-3)[0] < np.inf
    return keeps


def _view(turn: np.ndarray, plain: Shifts) -> np.ndarray:
    pixels = math.prod(plain.frame)
    reads = geometry.read((), plain.frame, geometry.offsets(plain.frame, np.arange(pixels)) @ turn)
    values = reads[:, None] * plain.channels + np.arange(plain.channels)
    return np.where(reads[:, None] < 0, plain.feature_size, values).ravel().astype(np.int32)
