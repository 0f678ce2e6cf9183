"""The survey of a recording, and the search for its events, on planted signals."""

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks import recordings
from ibpzoo.discovery.recordings import noise
from ibpzoo.discovery.recordings.events import Explanation, Rules, Signal
from ibpzoo.discovery.recordings.search import searched
from ibpzoo.discovery.recordings.survey import survey
from ibpzoo.discovery.recordings.templates import peaks_of


def found_in(x, frame=None, spacing=None):
    """A signal's survey, and a search's explanation with the samples at which its events peak."""
    choices = survey(x[None, None], frame, spacing, Rules())
    rows = noise.whitened(x[None, None], choices.filters) / choices.errors[:, None]
    signal = Signal.of(rows, choices.filters, max(choices.frame, choices.spacing))
    empty = Explanation.empty(signal, Rules(choices.spacing), choices.frame)
    found = searched(empty, np.random.default_rng(0))
    peaks = peaks_of(found.templates, choices.filters)[found.events.kinds]
    return choices, found, found.events.starts - signal.firsts[0] + peaks


def bump(width):
    return np.exp(-(np.linspace(-3, 3, 6 * width + 1) ** 2) / 2)


def train(times, shape, samples, sizes=1.0):
    """A signal with the middle of ``shape`` at each of the ``times``."""
    impulses = np.zeros(samples)
    impulses[times] = sizes
    return np.convolve(impulses, shape, "same")


def test_the_filter_of_a_known_autoregression_is_found():
    x = lfilter([0.5], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=(1, 20_000)))
    filters, errors = noise.fitted_filters(x)
    np.testing.assert_allclose(filters, [[1, -1.2, 0.5]], atol=0.02)
    assert errors == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_has_no_events(seed):
    rng = np.random.default_rng(seed)
    bursts = np.exp(rng.normal(size=100)).repeat(200)
    choices, found, _ = found_in(lfilter([1], [1, -0.95], bursts * rng.normal(size=20_000)))
    assert not len(found.templates)
    assert not choices.is_steady


@pytest.mark.parametrize("x", [np.ones(2000), np.arange(2000.0), np.sin(np.arange(2000.0))])
def test_a_signal_with_no_noise_and_no_events_has_no_templates(x):
    assert not len(found_in(x)[1].templates)


def test_events_in_silence_are_found():
    times = np.sort(np.random.default_rng(0).choice(np.arange(50, 5950, 40), 60, replace=False))
    _, found, peaks = found_in(train(times, bump(3), 6000))
    assert len(found.templates) == 1
    np.testing.assert_array_equal(peaks, times)


def test_beats_are_one_event_each_with_their_waves_and_an_early_one_fits():
    rng = np.random.default_rng(0)
    gaps = rng.integers(270, 310, 100)
    gaps[::20] = 170
    times = np.cumsum(gaps)
    samples = times[-1] + 300
    x = train(times, bump(3), samples, rng.uniform(0.8, 1.2, 100))
    x += train(times + 85 + rng.integers(-6, 7, 100), 0.3 * bump(12), samples)
    x += train(times - 50, 0.12 * bump(6), samples) + np.sin(np.arange(samples) / 400)
    choices, _, peaks = found_in(x + rng.normal(0, 0.02, samples))
    np.testing.assert_allclose(peaks, times, atol=1)
    assert 60 < choices.spacing < 170
    assert choices.has_amplitudes


def test_two_clicks_that_always_come_together_are_one_feature():
    rng = np.random.default_rng(0)
    times = np.sort(rng.choice(np.arange(100, 29_800, 7), 80, replace=False))
    x = train(times, bump(2), 30_000) - train(times + 70, 0.8 * bump(2), 30_000)
    choices, found, peaks = found_in(x + rng.normal(0, 0.05, 30_000))
    assert len(found.templates) == 1
    assert choices.frame > 70
    assert (recordings.paired(peaks, times, 1) >= 0).sum() == len(peaks) >= 78


def test_sizes_in_clusters_are_split_but_a_continuum_is_not():
    rng = np.random.default_rng(0)
    times = np.sort(rng.choice(np.arange(50, 19_950, 5), 150, replace=False))
    hiss = rng.normal(0, 0.03, 20_000)
    clustered, _, _ = choices = found_in(train(times, bump(2), 20_000, 1 + times // 5 % 2) + hiss)
    assert (len(choices[1].templates), clustered.has_amplitudes) == (2, False)
    even, found, _ = found_in(train(times, bump(2), 20_000, rng.uniform(1, 2, 150)) + hiss)
    assert (len(found.templates), even.has_amplitudes, even.spacing) == (1, True, 0)


def test_a_given_frame_and_spacing_are_kept():
    truth = recordings.planted(np.random.default_rng(0), 12_000, 20, 0.05)
    choices, found, _ = found_in(truth.X[0], frame=27, spacing=31)
    assert (choices.frame, choices.spacing, found.frame) == (27, 31, 27)
    assert np.diff(found.events.starts).min() >= 31
