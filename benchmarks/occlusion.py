"""Objects that hide each other: how well they are found, and how long that takes.

    python -m benchmarks.occlusion sprites [--seeds 0 1 2] [--additive]
    python -m benchmarks.occlusion tetrominoes FILE.npz
    python -m benchmarks.occlusion picture FIT.nc     docs/sprites.png, from that tutorial's fit

Times are of whole default fits. The first of a run includes compiling.
"""

from __future__ import annotations

import argparse
import time
import warnings

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

import ibpzoo as ibp
from benchmarks.sprites import best_ious, planted
from ibpzoo.reporting.colours import cut_out, labelled

CLIP, HELD_OUT = ibp.Translations(edges="clip"), 320


def timed(call, *arguments, **named):
    began = time.perf_counter()
    return call(*arguments, **named), time.perf_counter() - began


def rand_index(owners, segments):
    """The mean over images of the adjusted Rand index, over the true foreground."""
    pairs = zip(owners, np.asarray(segments), strict=True)
    return np.mean([adjusted_rand_score(a[a > 0], b[a > 0]) for a, b in pairs])


def sprites(options):
    for seed in options.seeds:
        truth = planted(rng := np.random.default_rng(seed))
        hidden = np.broadcast_to(rng.random((*truth.owner.shape, 1)) < 0.2, truth.X.shape)
        for likelihood in [ibp.Opaque(), ibp.LinearGaussian()][: 1 + options.additive]:
            X = np.where(hidden, np.nan, truth.X) if options.additive else truth.X
            model = ibp.TransformedIBP(likelihood, CLIP, (12, 12), max_features=16)
            model = model if options.additive else ibp.TransformedIBP(likelihood)
            settings = {"chains": 1, "draws": 40} if options.additive else {"draws": options.draws}
            fit, seconds = timed(ibp.fit, model, X, seed=seed, **settings)
            line = f"seed {seed}, {likelihood}: {_state(fit)}, {seconds:.0f} s"
            if model.opaque:
                line += f", least IoU {best_ious(truth.masks, fit.masks.values > 0.5).min():.3f}"
            if options.additive:
                filled = fit.impute()
                errors = [
                    np.sqrt(((filled - a)[hidden] ** 2).mean()) for a in (truth.X, truth.clean)
                ]
                sweep = (timed(fit.sample_more, 11)[1] - timed(fit.sample_more, 1)[1]) / 10
                line += ", RMSE {:.4f}, or {:.4f} without the noise".format(*errors)
                line += f", {1000 * sweep:.0f} ms a sweep"
            print(line, flush=True)


def tetrominoes(options):
    data = np.load(options.file)
    X, owners = data["X"], data["owner"]
    pieces = (own == i for own in owners for i in (1, 2, 3))
    boxes = (own[ndimage.find_objects(own * 1)[0]] for own in pieces)
    shapes = {(own.shape, own.tobytes()): own for own in boxes}.values()
    hues = (X[-HELD_OUT:] > 0) @ np.array([1, 2, 4])
    patches = [sum(8 * ndimage.label(own == hue)[0] for hue in range(1, 8)) + own for own in hues]
    print(f"Patches of one hue: ARI {rand_index(owners[-HELD_OUT:], patches):.4f}")
    for seed in options.seeds:
        model = ibp.TransformedIBP(ibp.Opaque())
        fit, seconds = timed(ibp.fit, model, X[:-HELD_OUT], seed=seed, draws=options.draws)
        segments, more = timed(fit.segment, X[-HELD_OUT:])
        whole = (best_ious(shapes, fit.masks.values > 0.5) == 1).sum()
        print(
            f"seed {seed}: {_state(fit)}, {seconds:.0f} s, {whole} of {len(shapes)} shapes, "
            f"ARI {rand_index(owners[-HELD_OUT:], segments):.4f} in {more:.0f} s",
            flush=True,
        )
        if options.keep:
            fit.save(options.keep)


def picture(options):
    fit = ibp.load(options.file)
    frames = np.asarray(fit.impute())[:6]
    table, segments = fit.occurrences(frames), fit.segment(frames).values
    owners = [
        np.r_[0, table["feature"][table["row"] == i] + 1][own] for i, own in enumerate(segments)
    ]
    bands = {
        f"Given: {len(fit.codes)} frames like these": frames / 255,
        f"Found: {fit.n_features} objects and the background, with their number not given": [
            *(
                cut_out(*own, (0, 255))
                for own in zip(fit.features.values, fit.masks.values, strict=True)
            ),
            fit.offset.values / 255,
        ],
        "And which object each pixel shows": labelled(np.array(owners)),
    }
    figure = Figure(figsize=(7.2, 4.6), layout="constrained")
    for band, (title, images) in zip(figure.subfigures(3), bands.items(), strict=True):
        band.suptitle(title, x=0.01, ha="left", fontsize=11)
        for i, image in enumerate(images):
            band.add_subplot(1, 6, i + 1, xticks=[], yticks=[]).imshow(image.clip(0, 1))
    figure.savefig("docs/sprites.png", dpi=100)


def _state(fit):
    return f"{fit.n_features} features, {'' if fit.converged else 'not '}converged"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("sprites", "tetrominoes", "picture"))
    parser.add_argument("file", nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--draws", type=int)
    parser.add_argument(
        "--additive", action="store_true", help="hide pixels, and fit one chain of both models"
    )
    parser.add_argument("--keep", help="a file to save the fit in")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    globals()[options.task](options)


if __name__ == "__main__":
    main()
