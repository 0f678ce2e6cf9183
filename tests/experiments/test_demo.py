import matplotlib.image
import numpy as np
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.experiments.scenes import scenes


@pytest.mark.slow
def test_the_demo_finds_the_six_pairs_and_draws_them(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo")]) == 0
    assert "Found 6 of the 6 planted pairs" in capsys.readouterr().out
    fit = ibp.load(tmp_path / "demo/scenes.nc")
    assert fit.converged
    np.testing.assert_allclose(fit.codes.sum("feature"), 3, atol=0.05)
    assert matplotlib.image.imread(tmp_path / "demo/features.png").std() > 0.1


def test_each_scene_is_three_of_the_pairs_with_no_overlap():
    X, pairs = scenes(np.random.default_rng(0))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(X, [(0, 0), (0, 3), (0, 3)]), (6, 6), (1, 2)
    )
    held = (windows[:, None, ::3, ::3] >= pairs[:, None, None]).all((-2, -1)).any((-2, -1))
    assert X.shape == (144, 15, 15)
    assert (held.sum(1) >= 3).all()
    exact = held.sum(1) == 3
    assert exact.mean() > 0.5
    np.testing.assert_array_equal((held @ pairs.sum((1, 2)))[exact], X.sum((1, 2))[exact])
