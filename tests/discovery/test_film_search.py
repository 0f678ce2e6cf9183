"""The survey of a film, and the search for its sprites, on frames that have no noise."""

import numpy as np

from benchmarks import sprites
from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.films.search import searched
from ibpzoo.discovery.films.survey import survey
from tests import prepared


def found_in(X):
    return searched(Film.of(X.astype(np.float32)), (20, 20), 30, np.random.default_rng(0))


def test_flat_objects_are_found_whole_and_once_though_one_mostly_rests_half_off_the_screen():
    X, court = prepared.game()
    scenes = found_in(X)
    np.testing.assert_array_equal(scenes.film.background, court)
    assert sorted(sprite.mask.shape for sprite in scenes.sprites) == [(2, 1), (8, 2), (8, 2)]
    assert all(sprite.mask.all() for sprite in scenes.sprites)
    assert scenes.explained == 1


def test_the_survey_gives_the_frame_the_overhang_and_whether_objects_repeat():
    X, _ = prepared.game()
    assert survey(Film.of(X.astype(np.float32)), None) == ((10, 4), (4, 0), False)
    twice = np.concatenate([X, X[::-1]], 2)
    assert survey(Film.of(twice.astype(np.float32)), (12, 6)) == ((12, 6), (4, 0), True)


def test_an_object_in_two_pieces_is_one_sprite_and_a_still_film_has_none():
    rng = np.random.default_rng(0)
    X = np.zeros((40, 20, 20, 1))
    assert not found_in(X).sprites
    for frame, (top, left) in zip(X, rng.integers(1, 14, (40, 2)), strict=True):
        frame[top : top + 3, left : left + 3] = 1
        frame[top + 4, left : left + 3] = 2
    assert [sprite.mask.sum() for sprite in found_in(X).sprites] == [12]


def test_noisy_textured_sprites_that_overlap_are_found():
    truth = sprites.planted(np.random.default_rng(0), 150)
    masks = [sprite.mask for sprite in found_in(truth.X).sprites]
    assert len(masks) == 4
    assert sprites.best_ious(truth.masks, masks).min() > 0.95
