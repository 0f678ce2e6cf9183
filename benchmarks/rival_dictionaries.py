"""Convolutional dictionary learning by SPORCO (Wohlberg, 2017), on a planted recording.

It needs ``pip install sporco``. It is told the number of atoms, and gets its threshold from the
truth. There is a line for each penalty.
"""

import time

import numpy as np
from scipy.signal import find_peaks

from benchmarks import recordings

PENALTIES, ITERATIONS = (0.3, 0.6), 200


def events(codes, least):
    """Each peak of an atom's code, summed over five samples, above this share of the usual."""
    found = []
    for k, code in enumerate(codes):
        times, peaks = find_peaks(
            np.convolve(np.abs(code), [1, 1, 1.01, 1, 1], "same"), 1e-6, distance=5
        )
        if len(times):
            heights = peaks["peak_heights"]
            found += [(k, t) for t in times[heights > least * np.quantile(heights, 0.95)]]
    return np.reshape(found, (-1, 2)).T


def compare(truth, length, seed):
    from sporco.dictlrn.cbpdndl import ConvBPDNDictLearn

    results, rng = [], np.random.default_rng(seed)
    for penalty in PENALTIES:
        settings = {"MaxMainIter": ITERATIONS, "CBPDN": {"rho": 10 * penalty, "NonNegCoef": True}}
        options = ConvBPDNDictLearn.Options(settings, dmethod="pgm")
        start, signal = rng.normal(size=(length, len(truth.templates))), truth.X[0].astype("f4")
        options["CCMOD", "L"] = float(len(truth.times)) * 8
        began = time.perf_counter()
        learner = ConvBPDNDictLearn(start, signal, penalty, options, dmethod="pgm", dimK=0, dimN=1)
        learner.solve()
        seconds, codes = time.perf_counter() - began, learner.getcoef().squeeze().T
        each = (events(codes, least) for least in (0.02, 0.05, 0.1, 0.2, 0.3, 0.4))
        results.append(
            (max(recordings.f1_of_events(*own, truth) for own in each), seconds, penalty)
        )
        print("  SPORCO: F1 {:.4f}, {:.0f} s, with the penalty {}".format(*results[-1]), flush=True)
