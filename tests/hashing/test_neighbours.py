"""Searching codes, and packing them."""

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo.hashing import neighbours


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("size", [None, 40_000])
def test_nearest_matches_brute_force(weighted, size, extended_fit, classes):
    queries = extended_fit.hash(classes.queries, classes.query_base)
    codes = extended_fit.hash(classes.X, classes.base)
    if size:
        codes = np.random.default_rng(0).random((size, codes.shape[1])) < 0.5
    options = {"database": codes if size else None, "weighted": weighted}
    distances, positions = extended_fit.nearest(
        classes.queries, 7, base_codes=classes.query_base, **options
    )
    weights = extended_fit.bit_weights.values if weighted else np.ones(codes.shape[1])
    every = np.stack([(query != codes) @ weights for query in queries])
    np.testing.assert_allclose(distances, np.sort(every)[:, :7], atol=1e-5)
    np.testing.assert_allclose(distances, np.take_along_axis(every, positions, 1), atol=1e-5)
    assert all(len(set(row)) == 7 for row in positions)
    assert (distances.dtype.kind == "f") == weighted


def test_averaged_distances_are_expected_hamming_distances(probit_fit, classes):
    chances, codes = probit_fit.encode(classes.queries).values, probit_fit.hash(classes.X)
    every = np.abs(chances[:, None] - codes).sum(-1)
    distances, positions = probit_fit.nearest(classes.queries, 60, average=True)
    np.testing.assert_allclose(distances, np.take_along_axis(every, positions, 1), atol=1e-5)
    assert (np.diff(distances) >= 0).all()


def test_k_larger_than_the_database_is_refused(probit_fit, classes):
    assert probit_fit.nearest(classes.queries, 60)[1].min() == 0
    with pytest.raises(ValueError, match="k is 61, but there are only 60"):
        probit_fit.nearest(classes.queries, 61)
    with pytest.raises(ValueError, match="database has 1 bits a row"):
        probit_fit.nearest(classes.queries, 1, database=np.ones((5, 1)))


@pytest.mark.parametrize("large", [np.inf, 0], ids=["NumPy", "faiss"])
def test_ties_favour_no_part_of_a_database_sorted_by_class(large, probit_fit, classes, monkeypatch):
    monkeypatch.setattr(neighbours, "LARGE", large)
    database = np.zeros((4000, probit_fit.n_features), bool)
    positions = probit_fit.nearest(classes.queries, 400, database=database)[1]
    np.testing.assert_allclose(np.bincount(positions.ravel() // 1000) / positions.size, 0.25, 0.25)
    alone = probit_fit.nearest(classes.queries[7:8], 400, database=database)[1]
    np.testing.assert_array_equal(alone[0], positions[7])


def test_faiss_gives_the_same_distances_in_a_large_database(probit_fit, classes, monkeypatch):
    database = np.random.default_rng(0).random((neighbours.LARGE, probit_fit.n_features)) < 0.5
    with monkeypatch.context() as patch:
        patch.setattr(neighbours, "by_cost", None)
        distances, positions = probit_fit.nearest(classes.queries, 900, database=database)
    bits = probit_fit.hash(classes.queries)
    np.testing.assert_array_equal(distances, (bits[:, None] != database[positions]).sum(-1))
    monkeypatch.setattr(neighbours, "LARGE", np.inf)
    np.testing.assert_array_equal(
        distances, probit_fit.nearest(classes.queries, 900, database=database)[0]
    )


def test_13_bits_are_padded_to_16_and_keep_their_distances_in_faiss():
    bits = np.random.default_rng(0).random((50, 13)) < 0.5
    packed = ibp.pack(bits)
    np.testing.assert_array_equal(packed, faiss.pack_bitstrings(bits.astype(np.int32), 1))
    index = faiss.IndexBinaryFlat(16)
    index.add(packed)
    distances, positions = index.search(packed, 50)
    np.testing.assert_array_equal(distances, (bits[:, None] != bits[positions]).sum(-1))


@given(st.integers(0, 130), st.integers(0, 5), st.integers(0, 99))
def test_unpack_undoes_pack(width, rows, seed):
    bits = np.random.default_rng(seed).random((rows, width)) < 0.5
    np.testing.assert_array_equal(ibp.unpack(ibp.pack(bits), width), bits)


def test_unpack_reads_integers_and_never_drops_a_bit():
    np.testing.assert_array_equal(ibp.unpack(np.uint64([6, 1]), 3), [[0, 1, 1], [1, 0, 0]])
    with pytest.raises(ValueError, match="bits past those are set"):
        ibp.unpack(np.uint64([9]), 3)
    with pytest.raises(ValueError, match="13 bits fill 2 of uint8, but each row has 3"):
        ibp.unpack(np.zeros((1, 3), np.uint8), 13)
