"""The report, read as a browser would parse it."""

import base64
import io
from html.parser import HTMLParser

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.reporting.cards import feature_counts

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:.*values are 1")

NAMES = ["<script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "{{ 7 * 7 }} &amp; 年齢"]


class Page(HTMLParser):
    """The text and the pictures of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.pictures, self.section = set(), {}, {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        self.section = attributes.get("id", self.section)
        assert not any(name == "href" or name.startswith("on") for name in attributes)
        if "src" in attributes:
            kind, data = attributes["src"].split(",")
            assert kind == "data:image/png;base64"
            pixels = matplotlib.image.imread(io.BytesIO(base64.b64decode(data)))
            self.pictures.setdefault(self.section, []).append(pixels[..., :3].mean(-1))

    def handle_data(self, data):
        self.text[self.section] = " ".join([self.text.get(self.section, ""), *data.split()]).strip()


@pytest.fixture
def report(tmp_path):
    def written(fit):
        fit.report(tmp_path / "report.html", rows=True)
        html = (tmp_path / "report.html").read_text(encoding="utf-8")
        page = Page(html)
        assert not page.tags & {"script", "link", "iframe", "object"}
        assert "url(" not in html
        assert " nan" not in " ".join(page.text.values())
        return page

    return written


def test_the_report_of_images_opens_with_the_verdict_and_shows_the_fit(scenes, scenes_fit, report):
    page = report(scenes_fit)
    assert list(page.text)[1:] == ["verdict", "features", "who", "count", "examples", "traces"]
    assert page.text["verdict"].startswith("Converged")
    np.testing.assert_allclose(page.pictures["features"], 1 - scenes_fit.features, atol=0.12)
    shares = [1 - strip.mean() for strip in page.pictures["who"]]
    np.testing.assert_allclose(shares, scenes_fit.codes.mean("row"), atol=0.01)
    data, rebuilt = page.pictures["examples"][:2]
    np.testing.assert_allclose(data, 1 - scenes.X[0], atol=0.01)
    np.testing.assert_allclose(rebuilt, data, atol=0.05)
    assert all(name in page.text["traces"] for name in scenes_fit.summary().diagnostics.index)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_tables_names_stay_text_everywhere(report):
    rng = np.random.default_rng(0)
    X = np.outer(rng.random(100) < 0.3, np.arange(36) < 4) * 9 + rng.normal(size=(100, 36))
    columns = [*NAMES, "\x1b[2Jclear", *map(str, range(32))]
    table = pd.DataFrame(X, [*NAMES, *map(str, range(97))], columns)
    fit = ibp.fit(ibp.IBP(), table, draws=20, chains=1, seed=0)
    page, card = report(fit), Page(fit._repr_html_())
    for name in NAMES:
        assert all(name in page.text[part] for part in ("features", "who", "examples"))
        assert name in card.text["verdict"]
        assert name in str(fit)
    assert not card.tags & {"script", "img", "body"}
    assert "\\x1b[2Jclear" in str(fit)
    assert page.text["verdict"].startswith("Not converged")
    assert "What to do next Fit with chains=4." in page.text["verdict"]


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_supervised_report_names_the_classes_after_saving(classes, fit_classes, tmp_path, capsys):
    fit_classes(classes.X, labels=np.array([*NAMES, None])[classes.y]).save(tmp_path / "hash.nc")
    assert main(["report", str(tmp_path / "hash.nc"), "--rows"]) == 0
    assert "hash.html" in capsys.readouterr().out
    page = Page((tmp_path / "hash.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert all(name in page.text["who"] for name in NAMES)
    assert page.text["examples"].startswith("Rows beside their nearest codes")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["version-1", "version-2", "version-3-lgm", "version-3-lpm"])
@pytest.mark.usefixtures("unoptimised")
def test_every_stored_fit_has_a_report(name, report, request):
    fit = ibp.load(request.config.rootpath / "tests" / "stored" / f"{name}.nc")
    assert f"The fit reports {fit.n_features}:" in report(fit).text["count"]


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_fit_with_no_features_no_data_or_one_draw_has_a_report(report):
    X = np.random.default_rng(0).normal(size=(100, 6, 6))
    X[0] = X[1, 0] = np.nan
    fit = ibp.fit(ibp.IBP(max_features=2), X, draws=1, warmup=0, chains=1, seed=0)
    page = report(fit)
    assert "No feature lasted" in page.text["features"]
    assert "row 1 Features: none" in page.text["examples"]
    assert "was not saved" in report(ibp.Fit(fit._run, None, "")).text["examples"]


def test_a_report_never_replaces_a_fit(blocks_fit, tmp_path, capsys):
    path = str(tmp_path / "fit.nc")
    blocks_fit.save(path)
    with pytest.raises(ValueError, match=r"end its name in \.html"):
        blocks_fit.report(path)
    assert main(["report", path, "--out", path]) == 2
    assert "different files" in capsys.readouterr().err
    assert ibp.load(path).n_features == 4


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_signal_is_drawn_as_curves_over_its_baseline(report):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 36)
    X = np.outer(rng.random(100) < 0.4, np.sin(3 * t)) + t + 0.1 * rng.normal(size=(100, 36))
    fit = ibp.fit(ibp.IBP(), X, draws=20, chains=1, seed=0)
    page = report(fit)
    assert "column" not in page.text["features"]
    assert "The baseline This is fit.offset" in page.text["features"]
    assert "<polyline" in fit._repr_html_()


def test_the_counts_histogram_ends_at_the_largest_count(blocks_fit, monkeypatch):
    counts = np.resize(np.arange(17), (4, 100))
    monkeypatch.setattr("ibpzoo.reporting.cards.reported_counts", lambda run, found: counts)
    bars = feature_counts(blocks_fit._run, blocks_fit._found)["bars"]
    assert [name for name, _ in bars][-2:] == ["14 to 15", "16"]
