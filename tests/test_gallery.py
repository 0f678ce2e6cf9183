"""Every example of the gallery runs, draws its pictures, and finds what its page says."""

from pathlib import Path

import nbformat
import numpy as np
import pytest

from docs.tools.notebooks import notebook_of
from docs.tools.pages import PICTURE, blocks_of, run

GALLERY = Path(__file__).parents[1] / "docs" / "gallery"
EXAMPLES = sorted(page.stem for page in GALLERY.glob("*.md") if page.stem != "index")


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs a page, and gives the names that it defined."""
    monkeypatch.chdir(tmp_path)

    def names_in(name):
        page = GALLERY / f"{name}.md"
        names = run(page)[0]
        assert all(Path(picture).exists() for picture in PICTURE.findall(page.read_text("utf-8")))
        return names

    return names_in


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_shows_its_output_and_has_a_test_and_a_notebook_of_its_code(name):
    blocks = blocks_of(GALLERY / f"{name}.md")
    assert all(text.strip() for language, text in blocks if language)
    assert f'example("{name}")' in Path(__file__).read_text("utf-8")
    notebook = notebook_of(GALLERY / f"{name}.md")
    nbformat.validate(notebook)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    code = [cell for cell in cells if not cell.startswith(("!", "from IPython"))]
    assert code == [text.strip() for language, text in blocks if language == "python"]


@pytest.mark.slow
def test_the_questionnaire_has_its_five_traits(example):
    names = example("questionnaire")
    assert sorted(names["letters"]) == [*"ACENO"]
    assert (names["fit"].stability == 1).all()


@pytest.mark.slow
def test_the_pooled_regression_is_near_that_of_the_complete_data(example):
    names = example("imputation")
    pooled, truth = names["pooled"], names["estimates"]["nothing hidden"]
    assert names["fit"].model.amplitudes == "signed"
    assert ((pooled["estimate"] - truth["estimate"]).abs() < 2 * pooled["std_error"]).all()


@pytest.mark.slow
@pytest.mark.usefixtures("with_fusion_emitters")
def test_each_profile_of_flights_belongs_to_one_airline(example):
    names = example("counts")
    airlines = names["airlines"].groupby(names["main"].to_numpy())
    assert airlines.agg(lambda some: some.value_counts().max()).sum() > 0.95 * len(names["main"])
    assert names["fit"].n_features < 25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model does not fit")
def test_the_recordings_events_are_its_beats(example):
    names = example("recording")
    assert np.mean(names["distances"] < 36) > 0.96
    assert len(names["events"]) < 1.1 * len(names["detected"])


@pytest.mark.slow
def test_the_film_has_four_cars(example):
    masks = example("film")["fit"].masks
    assert (masks > 0.5).sum(masks.dims[1:]).values.tolist() == [54] * 4


@pytest.mark.slow
def test_the_hash_code_keeps_its_old_bits_and_retrieves(example):
    names = example("hash-codes")
    np.testing.assert_array_equal(names["after"][:, :64], names["before"])
    assert names["accuracy"] > 0.85


@pytest.mark.slow
def test_the_penguins_features_are_their_species(example):
    names = example("own-model")
    for k, species in enumerate(["Gentoo", "Chinstrap"]):
        has = names["fit"].codes[:, k].values > 0.5
        assert np.mean(has == (names["penguins"]["species"] == species)) > 0.95


@pytest.mark.slow
def test_the_bars_are_one_feature_or_two(example):
    fits = example("transformed-ibp-paper")["fits"]
    assert (fits["unitized"].n_features, fits["separate"].n_features) == (1, 2)


@pytest.mark.slow
def test_new_bits_improve_a_base_code(example):
    base, extended = example("supervised-ibp-poster")["accuracies"]
    assert base < 0.6 < 0.85 < extended
