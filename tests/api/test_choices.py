"""What a default fit of images decides for itself: the ink, the edges and the anchoring."""

import numpy as np
import pytest
from numpyro.infer.util import log_density

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.api.preparing import prepared
from ibpzoo.cli import main
from ibpzoo.experiments import paper
from ibpzoo.experiments.studies import ANGLES, FACTORS

SHORT = {"draws": 50, "seed": 0}


@pytest.fixture(scope="module")
def drawings():
    truth = planted.binary(np.random.default_rng(0), 100, 3, 36)
    return truth._replace(X=truth.X.reshape(-1, 6, 6), features=truth.features.reshape(-1, 6, 6))


@pytest.mark.slow
def test_dark_drawings_on_white_give_their_ink_and_keep_their_polarity(drawings, tmp_path):
    with pytest.warns(UserWarning, match="taken as dark shapes on white"):
        dark = ibp.fit(ibp.IBP(), 255 - 255 * drawings.X, **SHORT)
    light = ibp.fit(ibp.IBP(), drawings.X, **SHORT)
    assert planted.found(drawings, dark.features, dark.codes.mean("row"))
    assert dark.features.identical(light.features)
    assert dark.checks.equals(light.checks)

    dark.save(tmp_path / "fit.nc")
    dark = ibp.load(tmp_path / "fit.nc")
    rows = drawings.X[:4].copy()
    rows[0], rows[:, 0] = 1, np.nan  # one new image is mostly ink, and that changes no polarity
    np.testing.assert_allclose(
        dark.impute(255 - 255 * rows), 255 - 255 * light.impute(rows), atol=3
    )
    scores = dark.score(1 - rows), light.score(rows)
    np.testing.assert_allclose(scores[0][1:], scores[1][1:], atol=1e-3)
    assert abs(scores[0][0] - scores[1][0]) < scores[1]["error"][0]  # the odd row's is an estimate
    sites = {name: draws[-1] for name, draws in dark.get_samples().items()}
    density = log_density(dark.model, (1 - drawings.X,), {}, sites)[0]
    assert density == pytest.approx(float(dark.posterior["log_joint"][-1, -1]), abs=0.05)


@pytest.mark.slow
def test_a_table_is_never_inverted_and_the_ink_can_be_stated(drawings, tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match=r"made of 1s.*NoisyOr\(ink=0\)"):
        table = ibp.fit(ibp.IBP(), 1 - drawings.X.reshape(100, -1), draws=2, warmup=0, seed=0)
    assert table.model.likelihood.ink == 1
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", 1 - drawings.X)
    for flags, ink in ([], 0), (["--ink", "1"], 1):
        assert (
            main(["fit", "X.npy", "--out", f"{ink}.nc", "--draws", "2", "--warmup", "0", *flags])
            == 0
        )
        assert ibp.load(f"{ink}.nc").model.likelihood.ink == ink


@pytest.mark.slow
def test_a_loose_frame_gives_one_feature_for_each_part(tmp_path):
    truth = planted.sprites(np.random.default_rng(0), k=3, frame=(7, 7))
    model = ibp.TransformedIBP(feature_shape=truth.frame)
    fit = ibp.fit(model, truth.X, checkpoint=tmp_path / "run.nc", chains=2, **SHORT)
    assert fit.model.transforms.edges == "clip"
    assert fit.n_features == 3
    assert planted.found(truth, fit.features, fit.codes.mean("row"))
    again = ibp.fit(model, truth.X, checkpoint=tmp_path / "run.nc", chains=2, **SHORT)
    assert again.posterior.identical(fit.posterior)


def test_features_that_resize_are_anchored_by_default_if_there_are_few_rows():
    """``test_studies`` shows that, anchored, each set of squares gives its own type."""
    types = {"rotation": ibp.Rotations(ANGLES), "size": ibp.Scalings(FACTORS)}
    model, images = ibp.TypedTransformedIBP(types=types), paper.squares().training["rotation"]
    assert prepared(model, images, None).model.anchored
    assert not prepared(model, images.repeat(30, 0), None).model.anchored


def test_features_are_anchored_only_where_that_can_help():
    def is_anchored(transforms, **more):
        model = ibp.TransformedIBP(transforms=transforms, **more)
        return model.for_rows(10, (8, 8)).anchored

    assert is_anchored(ibp.Scalings([0.5, 1]))
    assert is_anchored(ibp.Translations() * ibp.Rotations([0, 45]))
    assert not is_anchored(ibp.Rotations([0, 90, 180, 270]))
    assert not is_anchored(ibp.Scalings([2, 3]))
    assert not is_anchored(ibp.Translations(edges="clip") * ibp.Scalings([1, 2]))


def test_rows_on_the_other_scale_of_pixels_are_refused_but_a_dark_one_is_not(blocks):
    unit = (blocks.X - blocks.X.min()) / np.ptp(blocks.X)
    in_bytes, in_units = (ibp.fit(ibp.IBP(), X, **SHORT) for X in ((255 * unit).round(), unit))
    with pytest.raises(ValueError, match=r"run from 0 to 0\.\d+, .* from 0 to 255.*multiply"):
        in_bytes.encode(unit[:4])
    with pytest.raises(ValueError, match=r"from 0 to 1.*divide them by 255"):
        in_units.score(255 * unit[:4])
    dark = (255 * unit[:4]).round()
    dark[0] /= 255
    assert np.isfinite(in_bytes.score(dark)).all()
    assert np.isfinite(in_bytes.score(dark[:1])).all()


def test_grey_drawings_on_white_give_features_that_darken():
    rng = np.random.default_rng(0)
    strokes = np.eye(6)[[1, 4], :, None] * np.ones(6)
    X = 1 - np.tensordot(rng.random((100, 2)) < 0.45, strokes, 1) + rng.normal(0, 0.05, (100, 6, 6))
    features = ibp.fit(ibp.IBP(), X, **SHORT).features.values
    np.testing.assert_allclose(features.sum(0), -strokes.sum(0), atol=0.1)
