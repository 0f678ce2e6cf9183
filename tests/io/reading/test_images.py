"""A folder of images, or an image of many frames."""

import numpy as np
import png
import pytest
import tifffile
from PIL import ExifTags, Image, ImageDraw

import ibpzoo as ibp

GREYS = np.random.default_rng(0).integers(0, 200, (3, 4, 6), np.uint8)


@pytest.mark.filterwarnings("error")
def test_rows_are_named_by_file_in_natural_order_and_equal_channels_are_grey(tmp_path):
    names = ["a2.png", "A10.PNG", "b1.bmp"]
    for name, grey, mode in zip(names, GREYS, ("L", "RGB", "P"), strict=True):
        Image.fromarray(grey).convert(mode).save(tmp_path / name)
    (tmp_path / ".DS_Store").touch()
    data = ibp.read(tmp_path)
    assert data["row"].values.tolist() == names
    np.testing.assert_array_equal(data, GREYS)


def test_colour_is_kept_and_alpha_is_flattened_onto_white(tmp_path):
    pixels = [[[200, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 51]]]
    Image.fromarray(np.uint8(pixels)).save(tmp_path / "a.png")
    Image.new("RGB", (3, 1), (0, 0, 250)).save(tmp_path / "b.jpg", quality=100)
    (tmp_path / "notes.txt").touch()
    with pytest.warns(UserWarning, match="not images: 1 .*notes.txt"):
        data = ibp.read(tmp_path)
    np.testing.assert_array_equal(data[0, 0], [[200, 0, 0], [255] * 3, [204] * 3])
    np.testing.assert_allclose(data[1, 0], [[0, 0, 250]] * 3, atol=2)


def test_a_photograph_is_turned_as_a_viewer_shows_it(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = np.kron(np.uint8([[0, 80, 160], [40, 120, 200]]), np.ones((8, 8), np.uint8))
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(ibp.read(tmp_path)[0], upright, atol=2)


def test_unequal_sizes_and_damaged_files_are_refused_by_name(tmp_path):
    for name, grey in zip("abc", [GREYS[0].T, *GREYS[1:]], strict=True):
        Image.fromarray(grey).save(tmp_path / f"{name}.png")
    with pytest.raises(ValueError, match=r"a.png is 4 wide and 6 high, but b.png is 6 wide"):
        ibp.read(tmp_path)
    (tmp_path / "a.png").write_bytes((tmp_path / "b.png").read_bytes()[:50])
    with pytest.raises(ValueError, match=r"Cannot read .*a.png as an image"):
        ibp.read(tmp_path)


def test_dark_drawings_are_read_as_they_are_and_the_options_make_the_ink_1(tmp_path, recwarn):
    drawing = Image.new("L", (64, 64), 255)
    ImageDraw.Draw(drawing).ellipse((9, 9, 40, 50), fill=0)
    drawing = drawing.resize((16, 16), Image.Resampling.LANCZOS)
    drawing.save(tmp_path / "a.png")
    ink = ibp.read(tmp_path, threshold=128, invert=True)
    np.testing.assert_array_equal(ink[0], np.asarray(drawing) <= 128)
    np.testing.assert_array_equal(ibp.read(tmp_path)[0], drawing)
    assert not recwarn
    with pytest.warns(UserWarning, match="values run from 0 to 255"):
        ibp.read(tmp_path, threshold=0.5, invert=True)


def test_folders_give_the_labels(tmp_path):
    for name, grey in zip(["cat/1.png", "cat/2.png", "dog/1.png"], GREYS, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(grey).save(tmp_path / name)
    data = ibp.read(tmp_path, labels="folder")
    assert data["folder"].values.tolist() == ["cat", "cat", "dog"]
    np.testing.assert_array_equal(data, GREYS)
    Image.fromarray(GREYS[0]).save(tmp_path / "stray.png")
    with pytest.raises(ValueError, match=r"also beside them, such as stray\.png"):
        ibp.read(tmp_path)


SHOWN = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}
DEEP = np.random.default_rng(1).integers(0, 2**16, (2, 4, 6, 3), np.uint16)


@pytest.mark.parametrize("orientation", SHOWN)
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("frames", [GREYS, DEEP[..., 0], DEEP], ids=["8", "16", "colour"])
def test_a_tiff_is_turned_as_a_viewer_shows_it(tmp_path, orientation, compression, frames):
    for i, frame in enumerate(frames):
        tags = [(ExifTags.Base.Orientation, "H", 1, orientation)]
        tifffile.imwrite(tmp_path / f"{i}.tif", frame, compression=compression, extratags=tags)
    np.testing.assert_array_equal(ibp.read(tmp_path), [*map(SHOWN[orientation], frames)])


def test_a_colour_png_keeps_all_16_bits(reader, tmp_path):
    for i, frame in enumerate(DEEP):
        png.from_array(frame.reshape(4, -1).tolist(), "RGB;16").save(tmp_path / f"{i}.png")
    np.testing.assert_array_equal(reader(tmp_path)[0], DEEP)


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png"])
def test_each_frame_is_a_row(reader, tmp_path, name):
    first, *others = map(Image.fromarray, GREYS)
    first.save(tmp_path / name, save_all=True, append_images=others)
    np.testing.assert_array_equal(reader(tmp_path / name)[0], GREYS)
    first.save(tmp_path / name)
    assert "is one image" in reader(tmp_path / name)[1]


def test_nan_in_a_float_tiff_is_a_gap(reader, tmp_path):
    frames = np.where(GREYS < 20, np.nan, GREYS / 7).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", frames, photometric="minisblack")
    np.testing.assert_array_equal(reader(tmp_path / "a.tif")[0], frames)
