"""The model that is chosen for each kind of data. Nothing here samples or compiles."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ibpzoo as ibp
from benchmarks import planted, recordings, sprites
from benchmarks.planted_models import NOISE, TASKS, is_same_kind, linear, repeated
from benchmarks.planted_traits import planted_traits
from ibpzoo.choosing.choosing import choose
from ibpzoo.choosing.wording import in_words
from ibpzoo.cli.arguments import argument_parser
from ibpzoo.cli.model_flags import model_for
from ibpzoo.system.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

RECORDING = ibp.TransformedIBP(repeats=True)
TRAITS = ibp.IBP(ibp.Mixed(), amplitudes="signed")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("task", TASKS)
def test_planted_data_gets_its_model_which_both_the_call_and_the_flags_ask_for(
    task, rng, compiling
):
    make, model = TASKS[task]
    choice = choose(make(rng).X)
    assert is_same_kind(choice.model, model), choice
    assert not compiling
    words = in_words(choice)
    assert eval(words.model) == choice.model
    options = argument_parser().parse_args(["fit", "X.npy", *words.flags.split()])
    assert model_for(options) == choice.model


@pytest.mark.parametrize("task", [task for task in NOISE if task != "signal"])
def test_noise_gets_no_model_that_would_have_to_find_something(task, rng):
    model = choose(NOISE[task](rng)).model
    assert isinstance(model, ibp.IBP)
    assert not isinstance(model.likelihood, ibp.Counts)


def test_a_frame_holds_the_parts_that_repeat_with_little_to_spare(rng):
    assert choose(repeated(rng, binary=False).X).model.feature_shape == (7, 7)


def test_objects_hide_a_textured_background_or_add_to_it(rng):
    assert choose(sprites.planted(rng, channels=1).X).model.opaque
    assert not choose(planted.frames(rng, n=60, size=40, side=8).X).model.opaque


def test_copies_of_one_block_at_a_few_places_do_not_move(rng):
    assert choose(planted.blocks(rng, 200, noise=0).X).model == ibp.IBP(ibp.NoisyOr())


def test_rows_that_each_use_a_few_columns_are_additive_counts(rng):
    routes = 20 * (rng.random((5, 40)) < 0.2)
    assert choose(rng.poisson(routes[rng.integers(5, size=300)])).model == ibp.IBP(ibp.Counts())


def test_marks_and_skewed_ratings_are_not_counts(rng):
    traits = planted_traits(rng, levels=None).table
    assert choose((60 + 12 * traits).round().clip(0, 100)).model.amplitudes == "signed"
    assert choose(np.digitize(traits, [0.5, 1.2, 1.9])).model == TRAITS


def test_a_few_columns_with_text_get_traits_even_if_they_form_clusters(rng):
    group = rng.random(500) < 0.4
    table = pd.DataFrame(rng.normal(3 * group[:, None], size=(500, 3)), columns=[*"abc"])
    assert choose(table.assign(group=np.where(group, "north", "south"))).model == TRAITS


def test_positive_parts_need_enough_columns_to_tell_them_from_noise(rng):
    amounts = rng.exponential(size=(1000, 2))
    parts = np.tile([[1, 0.8, 0, 0.2], [0, 0.2, 1, 0.8]], 3)
    X = amounts @ parts + 0.2 * rng.normal(size=(1000, 12))
    assert choose(X).model.amplitudes == "positive"
    assert choose(X[:, :4]).model.amplitudes == "signed"


def test_yes_or_no_answers_have_traits(rng):
    assert choose(planted_traits(rng, levels=None).table > 0).model == TRAITS


def test_missing_values_and_their_codes_change_nothing(rng):
    X = linear(rng).X
    X[rng.random(X.shape) < 0.15] = np.nan
    X[:30, 0] = -99
    assert choose(X).model == ibp.IBP(ibp.LinearGaussian())


def test_sparse_counts_stay_counts(rng):
    counts = TASKS["counts"][0](rng).X
    assert choose(scipy.sparse.csr_array(counts)).model == ibp.IBP(ibp.Counts())


def test_what_covariates_explain_is_not_taken_for_graded_features(rng):
    known = rng.normal(size=(300, 3))
    X = linear(rng).X + known @ rng.normal(size=(3, 30))
    assert choose(X).model.amplitudes
    assert choose(X, covariates=known).model == ibp.IBP(ibp.LinearGaussian())


@pytest.mark.parametrize("task", ["noisy-or", "counts", "scenes"])
def test_a_model_that_takes_no_covariates_is_not_chosen_with_them(task, rng):
    X = TASKS[task][0](rng).X
    covariates = rng.normal(size=(len(X), 1))
    model = choose(X, covariates).model
    assert model.with_parts({"covariates": covariates}, len(X)).parts


def test_a_recording_is_known_in_each_of_its_forms(rng):
    signal = recordings.planted(rng, 8000).X[0]
    channels = np.c_[signal, np.roll(signal, 3)]
    forms = (
        *(signal, list(signal), pd.Series(signal), signal[None], signal[:, None], channels),
        pd.DataFrame({"seconds": np.arange(8000) / 250, "lead": signal}),
        xr.DataArray(signal.reshape(8, -1), dims=("row", "time")),
    )
    assert [choose(X).model for X in forms] == [RECORDING] * len(forms)
    assert isinstance(choose(channels, rows_are_items=True).model, ibp.IBP)


def test_a_long_table_is_no_recording_though_it_is_sorted_or_has_several_rows_a_person(rng):
    table = planted_traits(rng, 6000, None, traits=2, items=2).table
    assert isinstance(choose(table.sort_values("a0")).model, ibp.IBP)
    assert isinstance(choose(table.values[:1000].repeat(6, 0)).model, ibp.IBP)


@given(
    arrays.arrays(
        float,
        arrays.array_shapes(min_dims=2, max_dims=4, min_side=0, max_side=14),
        elements=st.sampled_from([0, 1, 2, 255, -1.5, 1e30, np.nan]),
    )
)
def test_any_array_gets_a_model_or_a_clear_error(X):
    if X.size and not np.isnan(X).all():
        assert choose(X).reason
    else:
        with pytest.raises(InputError, match=r"has no|is missing"):
            choose(X)
