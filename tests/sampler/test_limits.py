"""What cannot fit in memory is refused before it is tried."""

import gzip
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
import scipy.sparse
from PIL import Image

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.sampler import footprint
from ibpzoo.sampler.engine import Load

POSES = ibp.Translations() * ibp.Rotations(range(360)) * ibp.Scalings([1, 2, 3])


@pytest.fixture(autouse=True)
def _four_gigabytes(monkeypatch):
    monkeypatch.setenv("IBPZOO_MEMORY", "4")


@pytest.mark.parametrize(
    ("model", "shape", "settings", "remedy"),
    [
        (ibp.IBP(max_features=5000), (100_000, 2), {}, "smaller max_features"),
        (ibp.IBP(), (100, 100), {"draws": 10**9}, "fewer draws"),
        (ibp.TransformedIBP(), (2, 2000, 2000), {}, "smaller i"),
        (ibp.TransformedIBP(transforms=POSES), (50, 200, 200), {}, "fewer rotations"),
    ],
)
def test_a_fit_is_refused_with_its_estimate_and_a_remedy(model, shape, settings, remedy):
    with pytest.raises(ValueError, match=rf"would need about [\d,.]+ GB.* 4.0 GB more.*{remedy}"):
        ibp.fit(model, np.zeros(shape, bool), **settings)


def test_the_truncation_grows_only_as_far_as_there_is_memory_for():
    model = ibp.IBP(ibp.LinearGaussian())
    sizes = [
        footprint.affordable(engine_for(model), Load((int(10**i), 4), False, 4, 100))
        for i in (3, 6.4)
    ]
    assert sizes[0] == 64 > sizes[1]


def test_a_gpu_must_hold_the_data_or_its_share_of_it(monkeypatch):
    monkeypatch.setenv("IBPZOO_MEMORY", "100")
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 8e9})
    monkeypatch.setattr("jax.local_devices", lambda: [gpu] * 4)
    job = (
        engine_for(ibp.IBP(ibp.LinearGaussian(), max_features=8)),
        Load((10**6, 5000), False, 1, 10),
    )
    with pytest.raises(ValueError, match=r"the GPU can have 8.0 GB more. Most is for the data"):
        footprint.affordable(*job)
    with pytest.raises(ValueError, match=r"about 10.\d GB of memory, and each GPU"):
        footprint.affordable(*job, mesh=SimpleNamespace(local_devices=[gpu] * 2))
    assert footprint.affordable(*job, mesh=SimpleNamespace(local_devices=[gpu] * 4)) == 8


def huge_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("X.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**4)}
        np.lib.format.write_array_header_1_0(file, header)


def huge_text(path):
    path.write_bytes(gzip.compress(b"0," * 2**22 + b"0\n") * 200)


def huge_sheet(path):
    book = openpyxl.Workbook()
    book.active["XFD1"] = 1
    for row in range(1, 9000):
        book.active.cell(row, 1, 1)
    book.save(path)


def huge_image(path):
    path.mkdir()
    Image.new("1", (20_000, 20_000)).save(path / "a.png")


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.npz", huge_array), ("a.csv.gz", huge_text), ("a.xlsx", huge_sheet), ("a", huge_image)],
)
def test_a_small_file_that_unpacks_to_too_much_is_refused(name, write, tmp_path):
    write(tmp_path / name)
    with pytest.raises(MemoryError, match=r"would (need about|take) [\d,.]+ GB"):
        ibp.read(tmp_path / name)


def test_a_dense_array_too_large_to_fit_is_refused_before_it_is_read():
    X = np.broadcast_to(np.float32(np.inf), (10**8, 100))  # reading it would find the infinity
    with pytest.raises(MemoryError, match="would need about"):
        ibp.fit(ibp.IBP(), X)


def test_a_sparse_matrix_too_large_to_fit_is_refused():
    with pytest.raises(MemoryError, match="would need about"):
        ibp.fit(ibp.IBP(), scipy.sparse.eye_array(10**6, format="csr"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs a limit on address space")
def test_a_limit_on_the_process_is_found(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.delenv("IBPZOO_MEMORY")
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (10**6, 600))
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2);"
        "from ibpzoo.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "fit", tmp_path / "a.npy", "--out", tmp_path / "a.nc"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 2
    assert "would need about 4.8 GB" in done.stderr
