"""Sound, physiological recordings, films, TIFF stacks and single-cell counts."""

import sys

import av
import edfio
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import soundfile
import tifffile
import wfdb

import ibpzoo as ibp
from ibpzoo.system import memory

RNG = np.random.default_rng(0)
SIGNALS = RNG.uniform(-0.9, 0.9, (500, 2))
COUNTS = RNG.poisson(1.0, (5, 4))
CELLS, GENES = [f"cell{i}" for i in range(5)], ["g0", "g1", "g2", "CD3"]
KINDS = ["Gene Expression"] * 3 + ["Antibody Capture"]


def write_wav(folder):
    soundfile.write(folder / "a.wav", SIGNALS, 250)
    return folder / "a.wav"


def write_edf(folder):
    signals = [
        edfio.EdfSignal(a, 250, label=name)
        for a, name in zip(SIGNALS.T, ["left", "right"], strict=True)
    ]
    edfio.Edf(signals).write(folder / "a.edf")
    return folder / "a.edf"


def write_wfdb(folder):
    wfdb.wrsamp(
        "a", 250, ["mV"] * 2, ["left", "right"], SIGNALS, fmt=["16"] * 2, write_dir=str(folder)
    )
    return folder / "a.hea"


def write_film(folder):
    with av.open(str(folder / "a.mp4"), "w") as film:
        stream = film.add_stream("mpeg4", rate=25, width=32, height=16)
        for grey in 0, 100, 200:
            frame = av.VideoFrame.from_ndarray(np.full((16, 32, 3), grey, np.uint8), "rgb24")
            film.mux(stream.encode(frame))
        film.mux(stream.encode())
    return folder / "a.mp4"


def write_10x(folder):
    matrix = scipy.sparse.csr_array(COUNTS)
    with h5py.File(folder / "a.h5", "w") as file:
        parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
        parts |= {"shape": COUNTS.shape[::-1], "barcodes": np.array(CELLS, "S")}
        for name, values in {"id": GENES, "name": GENES, "feature_type": KINDS}.items():
            parts[f"features/{name}"] = np.array(values, "S")
        for name, values in parts.items():
            file[f"matrix/{name}"] = values
    return folder / "a.h5"


def write_10x_folder(folder):
    scipy.io.mmwrite(folder / "matrix.mtx", scipy.sparse.coo_array(COUNTS.T))
    (folder / "barcodes.tsv").write_text("\n".join(CELLS))
    lines = map("\t".join, zip(GENES, GENES, KINDS, strict=True))
    (folder / "features.tsv").write_text("\n".join(lines))
    return folder


def write_h5ad(folder):
    matrix = scipy.sparse.csc_array(COUNTS)
    with h5py.File(folder / "a.h5ad", "w") as file:
        for name in "data", "indices", "indptr":
            file.create_dataset(f"X/{name}", data=getattr(matrix, name), compression="lzf")
        file["X"].attrs.update({"encoding-type": "csc_matrix", "shape": COUNTS.shape})
        file["obs/_index"], file["var/_index"], file["var/feature_types"] = CELLS, GENES, KINDS
        file["obs"].attrs["_index"] = file["var"].attrs["_index"] = "_index"
    return folder / "a.h5ad"


@pytest.mark.parametrize("write", [write_wav, write_edf, write_wfdb])
def test_a_recording_has_its_rate_and_its_channels_names(reader, tmp_path, write):
    data = reader(path := write(tmp_path))[0]
    np.testing.assert_allclose(data[0, 0], SIGNALS, atol=1e-3)
    assert (data.attrs["sampling_rate"], data["time"][250]) == (250, 1)
    assert data["channel"].values.tolist() == ["left", "right"]
    np.testing.assert_allclose(reader(path, drop="left")[0], SIGNALS.T[1:], atol=1e-3)


def test_a_film_has_a_row_for_each_frame(reader, tmp_path):
    data = reader(write_film(tmp_path))[0]
    assert (data.shape[:3], data["time"].values.tolist()) == ((3, 16, 32), [0, 0.04, 0.08])
    np.testing.assert_allclose(data.values.reshape(3, -1).mean(1), [0, 100, 200], atol=3)


@pytest.mark.parametrize("write", [write_10x, write_10x_folder, write_h5ad])
def test_counts_have_a_row_for_each_cell_and_one_kind_of_feature(reader, tmp_path, write):
    data, said = reader(path := write(tmp_path))
    np.testing.assert_array_equal(data, COUNTS[:, :3])
    assert (list(data.index), list(data), "Antibody Capture" in said) == (CELLS, GENES[:3], True)
    assert list(reader(path, variable="Antibody Capture")[0]) == ["CD3"]


def test_a_folder_of_peaks_has_a_row_for_each_cell(reader, tmp_path):
    (write_10x_folder(tmp_path) / "features.tsv").unlink()
    (tmp_path / "peaks.bed").write_text("".join(f"chr1\t{i}\t{i + 9}\n" for i in range(4)))
    data = reader(tmp_path)[0]
    np.testing.assert_array_equal(data, COUNTS)
    assert data.columns[0] == "chr1:0-9"


@pytest.mark.parametrize(
    "write", [write_wav, write_edf, write_wfdb, write_film, write_10x, write_h5ad]
)
def test_what_is_too_large_or_cut_short_is_refused(reader, tmp_path, monkeypatch, write):
    path = write(tmp_path)
    with monkeypatch.context() as patch:
        require = memory.require  # these files are too small for it to look at
        patch.setattr(memory, "require", lambda needed, *rest: require(needed * 2**40, *rest))
        with pytest.raises(memory.TooLarge, match=path.name):
            ibp.read(path)
    path.write_bytes(path.read_bytes()[:30])
    data, said = reader(path)
    assert data is None
    assert path.name in said


def test_a_recording_past_the_limit_is_refused_from_its_header(tmp_path):
    header = write_wfdb(tmp_path)
    header.write_text(header.read_text().replace("250 500", f"250 {2**31}"))
    with pytest.raises(memory.TooLarge, match="the limit is 1,073,741,824"):
        ibp.read(header)


@pytest.mark.parametrize(("write", "module"), [(write_wav, "soundfile"), (write_film, "av")])
def test_an_absent_extra_is_named(reader, tmp_path, monkeypatch, write, module):
    path = write(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {module}" in reader(path)[1]


STACK = RNG.integers(0, 100, (3, 5, 6))
BANDS = RNG.integers(0, 100, (2, 5, 6, 4), np.uint8)
GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    ("stored", "options", "shown"),
    [
        (STACK.astype(">u2"), {"byteorder": ">", "compression": "lzw", **GREY}, STACK),
        (STACK.astype("u4") + 2**31, GREY, STACK + 2**31),
        ((-STACK).astype("i1"), GREY, -STACK),
        (STACK / 7, GREY, STACK / 7),
        (STACK.astype("u2"), {"photometric": "miniswhite"}, 65535 - STACK),
        (BANDS, {"photometric": "rgb", "extrasamples": ["unspecified"]}, BANDS),
        (np.moveaxis(BANDS, 3, 1), {"imagej": True, "metadata": {"axes": "TCYX"}}, BANDS),
        (np.moveaxis(BANDS, 3, 1), {"ome": True, "metadata": {"axes": "TCYX"}, **GREY}, BANDS),
    ],
)
def test_a_tiff_stack_has_its_own_values_and_axes(reader, tmp_path, stored, options, shown):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(reader(tmp_path / "a.tif")[0], shown)
