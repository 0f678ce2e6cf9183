"""Poses against NumPy and SciPy, and the fast path against its table."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo.models.transforms import geometry

MOVES = ibp.Translations()


def grown(a, by=2):
    return a.repeat(by, 0).repeat(by, 1)


def anywhere(shape, item, axes=(0, 1)):
    """Every image with this shape wholly inside it, and centred on any other axis."""
    spare = np.subtract(item[:2], shape.shape[:2])
    ranges = [range(s + 1) if axis in axes else [s // 2] for axis, s in enumerate(spare)]
    rest = [(0, 0)] * (len(item) - 2)
    return [
        np.pad(shape, [(i, spare[0] - i), (j, spare[1] - j), *rest])
        for i in ranges[0]
        for j in ranges[1]
    ]


def rolled(image):
    return [np.roll(image, shift, (0, 1)) for shift in np.ndindex(image.shape[:2])]


def sheared(a):
    return np.stack([np.roll(np.pad(line, (0, len(a) - 1)), i) for i, line in enumerate(a)])


# transforms, item, feature_shape, and from a feature to each pose's list of images
CASES = {
    "turns and sizes": (
        MOVES * ibp.Rotations([0, 90, 270]) * ibp.Scalings([1, 2]),
        (7, 8),
        (2, 3),
        lambda a: [anywhere(np.rot90(grown(a, s), i), (7, 8)) for i in (0, 1, 3) for s in (1, 2)],
    ),
    "flip and then turn, in colour": (
        ibp.Rotations([90]) * ibp.Flips() * ibp.Translations(1),
        (5, 4, 3),
        (3, 3),
        lambda a: [anywhere(np.rot90(b), (5, 4, 3), [1]) for b in (a, a[:, ::-1])],
    ),
    "turn and then flip, still": (
        ibp.Flips() * ibp.Rotations([90]),
        (4, 4),
        None,
        lambda a: [[np.rot90(a)], [np.rot90(a)[:, ::-1]]],
    ),
    "clipped, round the edges": (
        MOVES * ibp.Scalings([1, 2]),
        (4, 4),
        None,
        lambda a: [rolled(a), rolled(grown(a)[2:6, 2:6])],
    ),
    "grown and turned to fill the item, still": (
        ibp.Rotations([90, 270]) * ibp.Scalings([1, 2]),
        (6, 6),
        (3, 2),
        lambda a: [anywhere(np.rot90(grown(a, s), i), (6, 6), []) for i in (1, 3) for s in (1, 2)],
    ),
    "too tall to fit": (
        MOVES * ibp.Scalings([3]),
        (4, 8),
        (2, 2),
        lambda a: [anywhere(grown(a, 3)[1:5], (4, 8))],
    ),
    "a user's own": (
        MOVES * ibp.Scalings([1, 2]) * ibp.Warps({"down": np.flipud, "slanted": sheared}),
        (6, 10),
        (3, 3),
        lambda a: [anywhere(grown(b, s), (6, 10)) for s in (1, 2) for b in (a[::-1], sheared(a))],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_poses_are_equally_likely_and_then_the_places_where_each_fits(name):
    transforms, item, frame, posed = CASES[name]
    model = ibp.TransformedIBP(transforms=transforms, feature_shape=frame)
    placement, rng = model.placement(item), np.random.default_rng(0)
    feature = rng.normal(size=model.layout(item).feature).astype("f4")
    gain, z = rng.normal(size=(7, np.prod(item))).astype("f4"), np.arange(7) % 3 > 0
    chances = np.exp(placement.r_prior.table(jnp.int32(0)))
    possible, flat = np.flatnonzero(chances), feature.ravel()
    r = jnp.asarray(rng.choice(possible, 7))

    @jax.jit
    def fast(p):
        gathered = [p.gather(jnp.asarray(rows), z, r) for rows in (gain, gain[:1])]
        return p.sources(jnp.asarray(possible)), p.correlate(gain, flat), *gathered

    table, scores, sums, shared_sums = map(np.asarray, fast(placement))
    images, poses = np.r_[flat, np.float32(0)][table], posed(feature)
    expected = {a.tobytes(): 1 / len(poses) / len(own) for own in poses for a in own}
    assert dict(
        zip(map(np.ndarray.tobytes, images), chances[possible], strict=True)
    ) == pytest.approx(expected)
    np.testing.assert_allclose(scores[:, possible], gain @ images.T, atol=1e-4)
    reads = table[np.searchsorted(possible, r)][z].ravel()
    for found, rows in (sums, gain[z]), (shared_sums, gain[[0] * z.sum()]):
        np.testing.assert_allclose(
            found, np.bincount(reads, rows.ravel(), flat.size)[: flat.size], atol=1e-4
        )


@given(st.floats(-360, 360), st.integers(3, 12), st.integers(3, 12))
def test_any_angle_turns_as_scipy_does(degrees, height, width):
    numbers = np.arange(1, height * width + 1).reshape(height, width)
    turned = [
        scipy.ndimage.rotate(numbers, degrees + nudge, reshape=False, order=0, mode="grid-constant")
        for nudge in (-0.01, 0.01)
    ]
    points = geometry.offsets((height, width), np.arange(height * width))
    reads = geometry.read((geometry.Step(degrees),), (height, width), points).reshape(height, width)
    clear = turned[0] == turned[1]  # a tie may go either way
    np.testing.assert_array_equal(reads[clear] + 1, turned[0][clear])


@given(
    st.lists(st.integers(0, 3), min_size=1, unique=True),
    st.lists(st.integers(1, 2), min_size=1, unique=True),
    st.booleans(),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.tuples(st.integers(7, 9), st.integers(7, 9)),
)
def test_any_product_of_transformations_has_the_tables_that_numpy_gives(
    turns, sizes, flips, frame, item
):
    transforms = MOVES * ibp.Rotations([90 * i for i in turns]) * ibp.Scalings(sizes)
    transforms = transforms * ibp.Flips() if flips else transforms
    placement = ibp.TransformedIBP(transforms=transforms, feature_shape=frame).placement(item)
    feature = np.arange(1, np.prod(frame) + 1).reshape(frame)
    possible = np.flatnonzero(np.exp(placement.r_prior.table(jnp.int32(0))))
    tables = np.r_[feature.ravel(), 0][jax.jit(type(placement).sources)(placement, possible)]
    expected = {
        tuple(image.ravel())
        for side in (feature, feature[:, ::-1])[: 1 + flips]
        for size in sizes
        for turn in turns
        for image in anywhere(np.rot90(grown(side, size), turn), item)
    }
    assert set(map(tuple, tables)) == expected


def test_a_turned_and_shifted_copy_is_laid_back_on_its_original():
    model = ibp.TransformedIBP(transforms=MOVES * ibp.Rotations([0, 90]), feature_shape=(5, 5))
    a = np.pad(np.random.default_rng(0).normal(size=(3, 3)), [(0, 2), (2, 0)]).astype("f4")
    a, b = a.reshape(1, -1), np.roll(np.rot90(a), 1, 1).reshape(1, -1)
    placement = model.placement((9, 9))
    _, shift = jax.jit(type(placement).overlap)(placement, a, b)
    np.testing.assert_array_equal(placement.shifted(a, np.asarray(shift[0])), b)


def test_a_feature_is_centred_only_if_no_pose_would_then_show_it_differently():
    placement = ibp.TransformedIBP(transforms=MOVES * ibp.Scalings([1, 2])).placement((12, 12))
    dot, corner = np.zeros((2, 12, 12))
    dot[3, 3] = corner[3:9, 3] = corner[8, 3:9] = 1
    assert list(placement.centring(np.stack([dot, corner]).reshape(2, -1)) > 0) == [True, False]


def test_a_feature_is_re_posed_within_its_type():
    turns = ibp.Rotations([0, 15, 30, 45])
    model = ibp.TypedTransformedIBP(types={"still": turns, "moves": MOVES * turns})
    placement = jax.device_put(model.placement((9, 9)))
    r, close = placement.reposed(81 * jnp.array([4, 5, 6]) + 7, 4, 5)
    assert list(r) == [81 * pose + 7 for pose in (5, 6, 7)]
    assert close.all()


def test_the_fast_path_builds_nothing_of_pixels_by_transformations():
    model = ibp.TransformedIBP(transforms=MOVES * ibp.Rotations(range(0, 360, 45)))
    placement, pixels = model.placement((64, 64)), 64 * 64
    compiled = (
        jax.jit(type(placement).correlate)
        .lower(placement, jnp.ones((2, pixels)), jnp.ones(pixels))
        .compile()
    )
    table_bytes = 4 * pixels * placement.n_transforms
    assert compiled.memory_analysis().temp_size_in_bytes < table_bytes / 100
    assert sum(a.nbytes for a in jax.tree.leaves(placement)) < table_bytes / 100
