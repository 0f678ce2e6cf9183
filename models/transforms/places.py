"""From sets of transformations to the places of a model with lists of occurrences."""

from __future__ import annotations

import functools

import numpy as np

from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.placements.places import Places
from ibpzoo.models.transforms import geometry
from ibpzoo.models.transforms.geometry import Pose, Step
from ibpzoo.models.transforms.placements import lay_out
from ibpzoo.models.transforms.sets import Shape, Transforms
from ibpzoo.system.errors import InputError


@functools.lru_cache(maxsize=16)
def places_for(
    types: tuple[Transforms, ...],
    weights: tuple[float, ...],
    item: Shape,
    feature: Shape | None,
    repeats: bool,
    signed: bool,
    opaque: bool,
    spacing: int = 0,
    overhang: tuple[int, int] = (0, 0),
) -> tuple[Places, tuple[Step, ...]]:
    """Build the tables of where a feature can occur, for a model with lists of occurrences.

    Args:
        types: the set of transformations of each type of feature.
        weights: each type's prior weight.
        item: the shape of one row of the data.
        feature: a feature's shape, or None if it is as large as the item.
        repeats: whether a feature may occur more than once in a row.
        signed: whether a negated feature counts as the same feature.
        opaque: whether features hide what is behind them, and so have one more channel.
        spacing: the least distance between the centres of two occurrences in a row.
        overhang: how far beyond the item's edges a clipped feature's centre may lie.

    Returns:
        The ``Places``, and a ``Step`` that describes each pose. A pose that types share is listed
            once.
    """
    feature_shape = feature or item
    clips = any(transforms.clips for transforms in types)
    wraps = not (feature or clips)
    signal = len(item) == 1
    channels = item[2] if len(item) == 3 else 1
    values = (*feature_shape[:2], channels + 1) if opaque else feature_shape
    small = values if wraps else (*(2 * n for n in feature_shape[:2]), *values[2:])
    matching = lay_out(types, weights, small, None if wraps else values, False).placement
    space, frame = (
        np.array((1, *shape)[-2:] if signal else shape[:2]) for shape in (item, feature_shape)
    )

    beyond = np.array(overhang)
    laid: dict[tuple[object, ...], tuple[Pose, np.ndarray, np.ndarray, np.ndarray]] = {}
    members: list[list[int]] = [[] for _ in types]
    for transforms, listed in zip(types, members, strict=True):
        moves = np.isin([0, 1], [axis + signal for axis in transforms.moving(item)])
        for pose in transforms.poses(item, feature_shape[:2]):
            points, reads = _covered(pose, frame, wraps, signal)
            low, high = -points.min(0), space - 1 - points.max(0)
            if wraps or transforms.clips:
                low, high = -beyond, space - 1 + beyond
            limits = np.where(moves & (low <= high), [low, high], (space - frame) // 2 + frame // 2)
            key = geometry.overall(pose), points.tobytes(), reads.tobytes(), limits.tobytes()
            laid.setdefault(key, (pose, points, reads, limits.clip(-beyond, space - 1 + beyond)))
            listed.append(list(laid).index(key))
    poses, points, reads, limits = zip(*laid.values(), strict=True)
    if len(poses) * int((space + 2 * beyond).prod()) >= 2**31:
        raise InputError("Items this large have too many places to number. Use fewer poses.")
    all_points = np.concatenate([*points, [[0, 0]]])
    middle, box = (
        (frame // 2, frame) if wraps else (-all_points.min(0), np.ptp(all_points, axis=0) + 1)
    )
    table = np.full((len(poses), *box), frame.prod(), np.int32)
    for pose_table, at, sources in zip(table, points, reads, strict=True):
        pose_table[tuple((at + middle).T)] = sources
    matrices = np.stack([geometry.linear_part(pose, _pair(frame)) for pose in poses])
    shares = np.stack([np.bincount(listed, minlength=len(laid)) for listed in members])
    moving = {axis + signal for transforms in types for axis in transforms.moving(item)}
    places = Places(
        reads=table.reshape(len(poses), -1),
        limits=np.stack(limits).astype(np.int32),
        matrices=(matrices * [[0, 0], [0, 1]] if signal else matrices).astype(np.float32),
        r_prior=TransformPrior.of(np.array(weights), shares, np.ones((len(poses), 1), bool)),
        matching=matching,
        item=_pair(space),
        frame=_pair(frame),
        box=_pair(box),
        middle=_pair(middle),
        moves=(0 in moving, 1 in moving),
        channels=channels,
        wraps=wraps,
        clips=clips,
        repeats=repeats,
        signed=signed,
        opaque=opaque,
        spacing=spacing,
        overhang=overhang,
    )
    return places, tuple(map(geometry.overall, poses))


def _covered(pose: Pose, frame: np.ndarray, wraps: bool, signal: bool) -> tuple[np.ndarray, ...]:
    """The pixels that a posed feature covers, and the feature pixel that each of them reads.

    Args:
        pose: the steps, of which the last is applied first.
        frame: the feature's height and width.
        wraps: whether the feature is as large as the item and wraps round it. Only pixels within
            the frame are then kept.
        signal: whether the item is a 1-D signal, and so one pixel high.

    Returns:
        (covered, 2) of offsets from the centre's pixel, and (covered,) of flat feature pixels.
    """
    shape = frame
    if not wraps and pose:
        sizes = [max(len(step.table), len(step.table[0])) for step in pose if step.table]
        growth = np.prod([max(step.factor, 1) for step in pose])
        reach = int(0.75 * growth * max(*frame, *sizes)) + 2
        shape = np.array([1 if signal else 2 * reach + 1, 2 * reach + 1])
    points = np.indices(tuple(shape)).reshape(2, -1).T - shape // 2
    reads = geometry.read(pose, _pair(frame), points + (1 - frame % 2) / 2)
    return points[reads >= 0], reads[reads >= 0]


def _pair(values: np.ndarray) -> tuple[int, int]:
    """The first two values of an array, as a tuple of Python ints."""
    return int(values[0]), int(values[1])
