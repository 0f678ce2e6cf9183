"""The command ``ibpzoo``. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ibpzoo as ibp


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. A user's mistake gives one message and the status 2."""
    options = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            options.run(options)
    except (ValueError, OSError, FloatingPointError) as error:
        _say(f"ibpzoo: {error}")
        return 2
    except KeyboardInterrupt:
        _say("ibpzoo: interrupted.")
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ibpzoo",
        description="Find the hidden parts in data without being told how many there are.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"ibpzoo {ibp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, name: str) -> Any:
        sub = commands.add_parser(
            name, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(_demo, "demo")
    add("--out", type=Path, default=Path("ibpzoo-demo"), metavar="DIR", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="for the scenes and the fit; default: 0")

    add = command(_fit, "fit")
    add("data", type=Path, metavar="DATA", help="a .npy, .npz or .csv file, with one item a row")
    add("--out", type=Path, required=True, metavar="FIT.nc", help="where to save the fit")
    add("--plot", type=Path, metavar="FILE.png", help="also draw the features")
    add(
        "--model",
        type=str.lower,
        choices=("ibp", "tibp"),
        default="ibp",
        help="tibp lets features move; default: ibp",
    )
    add(
        "--likelihood",
        choices=("noisy-or", "linear-gaussian"),
        help="default: noisy-or for 0/1 data, otherwise linear-gaussian",
    )
    add(
        "--feature-shape",
        type=int,
        nargs="+",
        metavar="N",
        help="for tibp, a feature's height and width, or its length; default: the item's",
    )
    add("--max-features", type=int, metavar="N", help="fix the truncation; default: it grows")
    add("--draws", type=int, metavar="N", help="draws from each chain; default: as the data needs")
    add("--warmup", type=int, metavar="N", help="most steps of warm-up; default: up to 800")
    add("--chains", type=int, default=4, metavar="N", help="default: 4")
    add("--seed", type=int, metavar="N", help="to make the fit repeatable")
    add("--variable", metavar="NAME", help="the array in an .npz; default: X, or the only one")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a CSV's first line names its columns; default: if it is text",
    )
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar; default: on a terminal",
    )

    add = command(_summary, "summary")
    add("fit", type=Path, metavar="FIT.nc", help="a saved fit")
    add("--plot", type=Path, metavar="FILE.png", help="also draw the features")
    return parser


def _demo(options: argparse.Namespace) -> None:
    """Find six pairs of parts that move about in 144 scenes, and draw them."""
    from .experiments.demo import run_demo

    print(run_demo(options.out, options.seed))


def _fit(options: argparse.Namespace) -> None:
    """Find the features in a data file, save the fit, and print its summary."""
    import numpy as np

    from .observations import observe
    from .reading import read
    from .storage import writable

    model = _model(options)
    files = [options.data.resolve(), writable(options.out), *_picture(options)]
    if len(set(files)) < len(files):
        raise ValueError("The data, --out and --plot must be different files. Choose other names.")
    data, notes = read(options.data, options.variable, options.header)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the fit gives the same warnings
        values = observe(data, model.likelihood)[0]
    likelihood = model.resolved(values, values.shape[1:]).likelihood
    _say(
        f"Read {len(values):,} rows of {' x '.join(map(str, values.shape[1:]))} with "
        f"{np.isnan(values).sum():,} gaps{''.join(f'; {note}' for note in notes)}. "
        f"Likelihood: {type(likelihood).__name__}."
    )
    del values
    settings = ("draws", "warmup", "chains", "seed", "progress")
    fit = ibp.fit(model, data, **{name: getattr(options, name) for name in settings})
    fit.save(options.out)
    _report(fit, options)


def _summary(options: argparse.Namespace) -> None:
    """Print what a saved fit found, and whether to trust it."""
    _picture(options)
    _report(ibp.load(options.fit), options)


def _model(options: argparse.Namespace) -> ibp.IBP | ibp.TransformedIBP:
    kinds = {"noisy-or": ibp.NoisyOr(), "linear-gaussian": ibp.LinearGaussian(), None: None}
    likelihood, size = kinds[options.likelihood], options.max_features
    if options.model == "tibp":
        return ibp.TransformedIBP(
            likelihood, feature_shape=options.feature_shape, max_features=size
        )
    if options.feature_shape:
        raise ValueError("--feature-shape is for features that move. Add --model tibp.")
    return ibp.IBP(likelihood, max_features=size)


def _picture(options: argparse.Namespace) -> list[Path]:
    """The file for --plot, if there is one, checked before any work is done."""
    from .storage import writable

    if options.plot is None:
        return []
    if options.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"Cannot draw to {options.plot}: end its name in .png, .pdf or .svg.")
    return [writable(options.plot)]


def _report(fit: ibp.Fit, options: argparse.Namespace) -> None:
    print(fit.summary())
    for path in _picture(options):
        fit.plot_features().savefig(path, dpi=120)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
