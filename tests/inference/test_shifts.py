"""The fast path for translations, against its table and against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ibpzoo as ibp

# item, feature_shape, axes
LAYOUTS = [
    ((5,), None, None),
    ((6,), (2,), None),
    ((4, 5), None, None),
    ((4, 5), None, 1),
    ((5, 6), (2, 3), None),
    ((5, 6), (3, 2), 0),
    ((5, 6), (5, 2), None),
    ((3, 4, 2), None, None),
    ((4, 5, 3), (2, 2), None),
]


def every_placing(feature, item, framed, axes):
    """Written from the design's words: round the edges, or wholly inside and else centred."""
    space = range(min(len(item), 2))
    canvas = np.pad(feature, [(0, a - b) for a, b in zip(item, feature.shape, strict=True)])
    options = []
    for axis in space:
        spare = item[axis] - feature.shape[axis]
        moves = axes is None or axis == axes
        options.append(range(spare + 1 if framed else item[axis]) if moves else [spare // 2])
    corners = np.stack(np.meshgrid(*options, indexing="ij"), -1).reshape(-1, len(space))
    return np.stack([np.roll(canvas, corner, tuple(space)).ravel() for corner in corners])


@pytest.mark.parametrize(("item", "frame", "axes"), LAYOUTS)
def test_the_fast_path_agrees_with_the_table(item, frame, axes):
    model = ibp.TransformedIBP(transforms=ibp.Translations(axes), feature_shape=frame)
    shifts, rng = model.placement(item), np.random.default_rng(0)
    feature = rng.normal(size=model.layout(item).feature).astype("f4")
    gain, z = rng.normal(size=(7, np.prod(item))).astype("f4"), np.arange(7) % 3 > 0
    expected = every_placing(feature, item, frame is not None, axes)
    flat, r = feature.ravel(), rng.integers(len(expected), size=7)

    @jax.jit
    def fast():
        every = jnp.arange(shifts.n_transforms)
        return (
            shifts.sources(every),
            shifts.place(flat, every),
            shifts.correlate(gain, flat),
            shifts.gather(gain, z, r),
        )

    table, placed, scores, sums = map(np.asarray, fast())
    np.testing.assert_array_equal(np.r_[flat, 0][table], expected)
    np.testing.assert_array_equal(placed, expected)
    np.testing.assert_allclose(scores, gain @ expected.T, atol=1e-4)
    np.testing.assert_allclose(
        sums, np.bincount(table[r][z].ravel(), gain[z].ravel())[: flat.size], atol=1e-4
    )


@pytest.mark.parametrize("frame", [None, (5, 6)])
def test_overlap_finds_the_shift_between_two_copies(frame):
    shifts = ibp.TransformedIBP(feature_shape=frame).placement((8, 9) if frame else (5, 6))
    a = np.pad(np.random.default_rng(0).normal(size=(3, 3)), [(0, 2), (3, 0)]).astype("f4")
    b = np.roll(a, (2, -1), (0, 1)).reshape(1, -1)
    inner, shift = map(np.asarray, jax.jit(shifts.overlap)(a.reshape(1, -1), b))
    assert inner.item() == pytest.approx((a**2).sum(), rel=1e-4)
    np.testing.assert_array_equal(shifts.shifted(a.reshape(1, -1), shift[0]), b)
