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
"""The most poses that a model may have over all its types, as each is compared with every other."""


class PoseTable(NamedTuple):
    """The kernels' form of a model's transformations, with a description of each pose.

    Attributes:
        placement: ``Shifts``, ``Posed``, or the ``Places`` of a model with lists of occurrences.
        poses: each pose's net turn, size, mirror and warp name.
    """

    placement: Any
    poses: tuple[Step, ...]


class _Laid(NamedTuple):
    """One pose of a feature, laid at the centre of the item. Pairs are (down, across).

    Attributes:
        step: the pose's net turn, size, mirror and warp name.
        points: (covered, 2), the item's pixels that it covers when it is not shifted.
        reads: the flat feature pixel that each of those reads.
        limits: (2, 2), its least shift and its greatest.
        matrix: the pose as a linear map about the centre.
        centre: where the feature's centre lies when it is not shifted.
        is_identity: whether it leaves the feature unchanged.
    """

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
    """Build the kernels' table of every type's transformations, in order.

    A pose that types share is listed once. The placement is ``Shifts`` for one type that only
    translates, and otherwise ``Posed``.

    Args:
        types: the set of transformations of each type of feature.
        weights: each type's prior weight.
        item: the shape of one row of the data.
        feature: a feature's shape, or None if it is as large as the item and wraps round it.
        anchored: whether each feature in use must appear in the identity pose in some row.
    """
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
    for type_poses, axes, listed in zip(poses, moving, members, strict=True):
        for pose in type_poses:
            laid_pose = _lay(pose, _shifts(item, feature, axes), signal=len(item) == 1)
            key = (
                laid_pose.step,
                laid_pose.points.tobytes(),
                laid_pose.reads.tobytes(),
                laid_pose.limits.tobytes(),
            )
            laid.setdefault(key, laid_pose)
            listed.append(list(laid).index(key))
    shares = np.stack([np.bincount(listed, minlength=len(laid)) for listed in members])
    laid_poses = list(laid.values())
    placement = _posed(laid_poses, np.array(weights), shares, plain)
    identity = np.array([laid_pose.is_identity for laid_pose in laid_poses])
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
    return PoseTable(placement, tuple(laid_pose.step for laid_pose in laid_poses))


def _shifts(item: Shape, feature: Shape | None, moving: frozenset[int]) -> Shifts:
    """The translations of an unposed feature along the item's ``moving`` axes.

    It is centred on the other axes. ``item`` and ``feature`` are shapes, and a ``feature`` of None
    is as large as the item and wraps round it.
    """
    space = item[:2]
    frame = (feature or item)[:2]
    spare = [size - extent for size, extent in zip(space, frame, strict=True)]
    reach = [room + 1 for room in spare] if feature else space
    grid = [n if axis in moving else 1 for axis, n in enumerate(reach)]
    origin = [0 if axis in moving else room // 2 for axis, room in enumerate(spare)]

    def pair(values: Shape | list[int], filler: int) -> tuple[int, int]:
        return (filler, values[0]) if len(values) == 1 else (values[0], values[1])

    channels = item[2] if len(item) == 3 else 1
    moves = pair([axis in moving for axis in range(len(space))], False)
    return Shifts(
        pair(space, 1), pair(frame, 1), channels, pair(grid, 1), pair(origin, 0), moves, not feature
    )


def _lay(pose: Pose, shifts: Shifts, signal: bool) -> _Laid:
    """Centre a posed feature on the item, and find the pixels it covers and how far it may shift.

    Along an axis it then moves whole, or is clipped. A pose that leaves nothing raises
    ``InputError``.

    Args:
        pose: the steps, of which the last is applied first.
        shifts: the translations of the unposed feature, which give the shapes and the moving axes.
        signal: whether the item is a 1-D signal, and so one pixel high.
    """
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


def _posed(
    laid_poses: list[_Laid], weights: np.ndarray, shares: np.ndarray, plain: Shifts
) -> Posed:
    """Assemble the ``Posed`` placement from its poses, and work out their symmetries.

    Args:
        laid_poses: each distinct pose, laid on the item.
        weights: each type's prior weight.
        shares: (types, poses), how many times each type lists each pose.
        plain: the translations of an unposed feature, on every axis along which any pose moves.
    """
    pixels = math.prod(plain.frame)
    reach = max(len(laid.reads) for laid in laid_poses)
    points = np.zeros((len(laid_poses), reach, 2), np.int32)
    reads = np.full((len(laid_poses), reach), pixels)
    for i, laid in enumerate(laid_poses):
        points[i, : len(laid.reads)], reads[i, : len(laid.reads)] = laid.points, laid.reads
    limits, matrices = (
        np.stack([getattr(laid, field) for laid in laid_poses]) for field in ("limits", "matrix")
    )
    shifts = np.indices(tuple(np.where(plain.moves, plain.item, 1))).reshape(2, -1).T
    fits = ((shifts - limits[:, :1]) % plain.item + limits[:, :1] <= limits[:, 1:]).all(-1)

    # between[p, q] is what must be done to a feature for q to show what p did, inverted.
    inverses = np.linalg.inv(matrices)
    between = np.round(inverses[:, None] @ matrices, 5) + 0.0
    distinct, which = np.unique(between.reshape(-1, 2, 2), axis=0, return_inverse=True)
    kinds = [matrices[share > 0] for share in shares]
    symmetric = np.all([_keeps(type_matrices, distinct) for type_matrices in kinds], 0)
    together = (shares[:, :, None] > 0) == (shares[:, None] > 0)
    redundant = symmetric[which].reshape(len(laid_poses), -1) & together.all(0)
    turns = list(distinct[np.isclose(distinct @ distinct.mT, np.eye(2), atol=1e-4).all((1, 2))])
    turns.sort(key=lambda turn: np.abs(turn - np.eye(2)).sum())
    return Posed(
        points=points,
        reads=reads.astype(np.int32),
        limits=limits.astype(np.int32),
        middles=np.stack([laid.centre for laid in laid_poses]).astype(np.float32),
        matrices=matrices.astype(np.float32),
        inverses=inverses.astype(np.float32),
        views=np.stack([_view(turn, plain) for turn in turns]),
        redundant=redundant,
        r_prior=TransformPrior.of(weights, shares, fits),
        plain=plain,
        can_repose=not redundant.all(),
        has_origin=not np.allclose(matrices, matrices.round(), atol=1e-6)
        or any(laid.step.warp for laid in laid_poses)
        or bool((limits[:, 1] != limits[0, 1]).any())
        or (plain.moves[0] != plain.moves[1] and bool(np.abs(matrices[:, 0, 1]).max() > 1e-6)),
    )


def _keeps(matrices: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Whether each of the 2 x 2 ``changes`` is a symmetry of a set of pose ``matrices``.

    It is one if ``matrix @ change`` is in the set for every matrix of the set.
    """
    tree = scipy.spatial.KDTree(matrices.reshape(-1, 4))
    keeps = np.ones(len(changes), bool)
    for matrix in matrices:
        changed = (matrix @ changes[keeps]).reshape(-1, 4)
        keeps[keeps] = tree.query(changed, p=np.inf, distance_upper_bound=1e-3)[0] < np.inf
    return keeps


def _view(turn: np.ndarray, plain: Shifts) -> np.ndarray:
    """The index table that turns or flips a flat feature within its frame, by the matrix ``turn``.

    Each entry is the feature value to read, or ``feature_size`` for none. ``plain`` gives the frame
    and the channels.
    """
    pixels = math.prod(plain.frame)
    reads = geometry.read((), plain.frame, geometry.offsets(plain.frame, np.arange(pixels)) @ turn)
    values = reads[:, None] * plain.channels + np.arange(plain.channels)
    return np.where(reads[:, None] < 0, plain.feature_size, values).ravel().astype(np.int32)
