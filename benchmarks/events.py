"""Events in raw recordings: how well the plainest call finds them, and how long it takes.

    python -m benchmarks.events beats FILE.npz ... [--seeds 0 1 2] [--spacing 100] [--rate 360]
    python -m benchmarks.events spikes FILE.npz
    python -m benchmarks.events planted

Every line of ``occurrences()`` counts, at its ``peak``, with no lag fitted. A time is the CPU's for
a fit and its list of events, and the first of a recording includes compiling. It is also given in
baseline processes, as ``benchmarks.starting`` defines those.
"""

from __future__ import annotations

import argparse
import functools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import ibpzoo as ibp
from benchmarks import recordings
from benchmarks.starting import YARDSTICK, cpu_seconds

BEAT_SECONDS = 0.05
"""A beat is found if a line peaks within this time of its mark."""

SPIKE_SAMPLES = 6
"""That is 0.4 ms at 15 kHz, as SpikeInterface's comparison has it."""

PLANTED_SAMPLES = 3
"""A planted event is found if a line peaks within this many samples of its peak."""


@functools.cache
def baseline():
    """The CPU seconds of a baseline process: the least of three."""
    return min(cpu_seconds(YARDSTICK) for _ in range(3))


def timed(model, X, seed):
    """A default fit, its occurrences, and a few words on the fit and what it cost."""
    began = time.process_time()
    fit = ibp.fit(model, X, seed=seed)
    table = fit.occurrences()
    seconds = time.process_time() - began
    state = f"{fit.n_features} features, {'' if fit.converged else 'not '}converged"
    return (
        fit,
        table,
        f"seed {seed}: {state}, {seconds:.1f} s, {seconds / baseline():.2f} baselines",
    )


def f1(hits, found, true):
    return 2 * hits / max(found + true, 1)


def heartbeats(path):
    """Each record in a file: its name, its signal, and its beats' samples and kinds."""
    data = np.load(path)
    if "records" not in data:
        yield Path(path).stem, data["X"], data["beat_time"], data["beat_kind"]
        return
    for record, x in zip(data["records"], data["X"], strict=True):
        in_record = data["beat_record"] == record
        yield record, x / 200, data["beat_time"][in_record], data["beat_kind"][in_record]


def beats(options):
    from wfdb.processing import xqrs_detect

    within = BEAT_SECONDS * options.rate
    model = ibp.TransformedIBP(repeats=True, spacing=options.spacing)
    for name, x, times, kinds in (record for path in options.files for record in heartbeats(path)):
        began = time.process_time()
        rival = xqrs_detect(x.astype(float), options.rate, verbose=False)
        seconds = time.process_time() - began
        hits = (recordings.paired(rival, times, within) >= 0).sum()
        print(f"{name}, XQRS: F1 {f1(hits, len(rival), len(times)):.3f}, {seconds:.1f} s")
        for seed in options.seeds:
            _, table, words = timed(model, x, seed)
            partners = recordings.paired(table["peak"].to_numpy(), times, within)
            marked = pd.Series(np.where(partners >= 0, kinds[partners], "none"))
            named = marked.groupby(table["feature"]).transform(lambda marks: marks.mode()[0])
            hits = ((named == "V") & (marked == "V")).sum()
            print(
                f"{name}, {words}, F1 {f1((partners >= 0).sum(), len(table), len(times)):.3f}, "
                f"ventricular F1 {f1(hits, (named == 'V').sum(), (kinds == 'V').sum()):.3f}",
                flush=True,
            )


def accuracies(table, times, units, within):
    """For each true unit, hits / (hits + misses + false lines) of the feature paired with it."""
    found = [peaks.to_numpy() for _, peaks in table.groupby("feature")["peak"]]
    true = [times[units == unit] for unit in np.unique(units)]
    scores = np.zeros((len(true), max(len(found), len(true))))
    for i, j in np.ndindex(len(true), len(found)):
        hits = (recordings.paired(found[j], true[i], within) >= 0).sum()
        scores[i, j] = hits / (len(true[i]) + len(found[j]) - hits)
    return scores[linear_sum_assignment(scores, maximize=True)]


def spikes(options):
    data = np.load(options.files[0])
    for seed in options.seeds:
        _, table, words = timed(ibp.TransformedIBP(repeats=True), data["X"], seed)
        scores = accuracies(table, data["spike_time"], data["spike_unit"], SPIKE_SAMPLES)
        print(f"{words}, accuracy {scores.mean():.3f} of {scores.round(2)}", flush=True)


def planted(options):
    for seed in options.seeds:
        truth = recordings.raw(np.random.default_rng(seed))
        _, table, words = timed(ibp.TransformedIBP(repeats=True), truth.X[0], seed)
        hits = (
            recordings.paired(table["peak"].to_numpy(), truth.peaks, PLANTED_SAMPLES) >= 0
        ).sum()
        print(f"{words}, F1 {f1(hits, len(table), len(truth.peaks)):.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("beats", "spikes", "planted"))
    parser.add_argument("files", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--spacing", type=int)
    parser.add_argument("--rate", type=float, default=360, help="for beats: samples a second")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"A baseline process takes {baseline():.1f} s.")
    globals()[options.task](options)


if __name__ == "__main__":
    main()
