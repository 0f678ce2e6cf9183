"""What each command does. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import functools
import inspect
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ibpzoo as ibp
from ibpzoo.api.result import with_source
from ibpzoo.choosing.choice import Unchosen
from ibpzoo.cli.code_files import read_codes, read_triplets, row_names
from ibpzoo.cli.covariate_columns import covariate_names, load_with_covariates
from ibpzoo.cli.files import (
    check_files,
    check_replaceable,
    encoder_files,
    fit_file,
    picture_files,
)
from ibpzoo.cli.model_flags import model_for
from ibpzoo.cli.reading_flags import request_for, request_like
from ibpzoo.data.observations import is_sparse, labels_of, listed, observe, printable
from ibpzoo.data.recordings import as_row, is_samples
from ibpzoo.engines import engine_for
from ibpzoo.inference.data.tiling import blocks
from ibpzoo.io.reading.cells import Kind
from ibpzoo.io.reading.request import Reading
from ibpzoo.io.reading.table import Source
from ibpzoo.io.rewriting import rewrite
from ibpzoo.io.writing import write_data, write_picture, write_table
from ibpzoo.models.columns.tables import takes_as_mixed
from ibpzoo.models.model import Model
from ibpzoo.models.supervised import Supervised
from ibpzoo.sampler.footprint import check_size
from ibpzoo.sampler.sharding import Shard, mesh_for, own_path
from ibpzoo.system.errors import InputError
from ibpzoo.system.interrupts import Interrupted, held


def demo(options: Namespace) -> None:
    """Run ``ibpzoo demo``: fit synthetic scenes of moving parts, and draw the parts found."""
    from ibpzoo.experiments.demo import run_demo  # only now, as no other command needs it

    print(run_demo(options.out, options.seed))


def experiment(options: Namespace) -> None:
    """Run ``ibpzoo experiment``: one of the papers' studies, with its results written to --out."""
    from ibpzoo.experiments.hash_extension import run_hash_extension
    from ibpzoo.experiments.running import run_study
    from ibpzoo.experiments.synthetic_hashing import run_synthetic_hashing

    study: Any = {
        "hash-extension": run_hash_extension,
        "synthetic-hashing": run_synthetic_hashing,
    }.get(options.name, functools.partial(run_study, options.name))
    names = ["seed", "settings", "draws", "shifts", "stimuli", "ratings"]
    names += ["data", "features", "repeats", "classes"]
    arguments = {
        name: getattr(options, name) for name in names if getattr(options, name) is not None
    }
    if unused := arguments.keys() - inspect.signature(study).parameters.keys():
        raise InputError(f"{options.name} does not use --{min(unused)}. Leave it out.")
    print(study(options.out, **arguments))


def fit(options: Namespace) -> None:
    """Run ``ibpzoo fit``: read a data file, fit a model, save the fit and print its summary.

    After Ctrl-C during sampling, the draws so far are saved, but never over an existing --out.
    """
    shard = _shard(options.shard)
    mesh = mesh_for(shard)  # before anything starts JAX
    out = fit_file(options, mesh)
    options.plot = options.plot and own_path(options.plot, mesh)
    model = model_for(options)
    encoder = encoder_files(options)
    inputs = [options.data, options.spec, options.triplets, options.base_codes]
    inputs.append(options.known_features)
    checkpoint = [Path(own_path(options.checkpoint, mesh))] if options.checkpoint else []
    check_files(inputs, [out, *checkpoint, *encoder, *picture_files(options)])
    check_replaceable(out)
    request = request_for(ibp.IBP() if isinstance(model, Unchosen) else model, options)
    reading, covariates = load_with_covariates(request, options.covariate_names or ())
    data, notes, labels = reading[:3]
    source = reading.set_aside, reading.remembered(request)
    del reading  # it holds the file's text
    values, likelihood = data, ""
    if not isinstance(model, Unchosen):
        values, likelihood = _likelihood_words(model, data, options.chains, mesh)
    _say(_described(values, notes) + likelihood)
    del values
    names = ("draws", "warmup", "chains", "seed", "progress", "checkpoint")
    settings = {name: getattr(options, name) for name in names}
    if isinstance(model, Supervised):
        settings |= {"labels": labels, "base_codes": read_codes(options.base_codes, data)}
        settings["triplets"] = read_triplets(options.triplets)
    try:
        result = with_source(
            ibp.fit(model, data, covariates=covariates, shard=shard, **settings), *source
        )
    except Interrupted as stop:
        # What stands at --out is a whole fit, and Ctrl-C may have been meant to spare it.
        out = out.with_suffix(".interrupted.nc") if out.exists() else out
        _save(with_source(stop.fit, *source), out, not options.no_data)
        _say(f"Saved the draws so far to {out}.")
        raise
    out = fit_file(options, mesh)  # another fit may have taken the free name meanwhile
    _save(result, out, not options.no_data)
    for path in encoder:
        result.save_encoder(path)
    _summarise(result, options)
    if chosen := result._run.setup.chosen:
        _say(f"To fit this model again, add: {chosen.flags} --seed {result._run.setup.seed}")
    if options.out is None:
        _say(f"Saved the fit to {out}.")


def update(options: Namespace) -> None:
    """Run ``ibpzoo update``: extend a saved hash code with new labelled rows, and save it."""
    if options.labels is None:
        raise InputError("update needs the new rows' classes. Name their column with --labels.")
    encoder = encoder_files(options)
    check_files([options.fit, options.data, options.base_codes], [options.out, *encoder])
    check_replaceable(options.out)
    old = _built_in(options)
    data, _, labels, *_ = _read_for(old, options)[0]
    base = read_codes(options.base_codes, data)
    result = old.update(data, labels, base_codes=base, seed=options.seed)
    _save(result, options.out)
    for path in encoder:
        result.save_encoder(path)
    print(result.summary())


def summary(options: Namespace) -> None:
    """Run ``ibpzoo summary``: print a saved fit's summary, and draw its features for --plot."""
    check_files([options.fit], picture_files(options))
    _summarise(ibp.load(options.fit), options)


def report(options: Namespace) -> None:
    """Run ``ibpzoo report``: write a saved fit's HTML report, by default beside the fit."""
    out = options.out or Path(options.fit.parent, f"{options.fit.stem}.html")
    result = ibp.load(options.fit)
    check_files([options.fit], [out])
    result.report(out, options.rows)
    print(f"Wrote the report to {out}.")


def score(options: Namespace) -> None:
    """Run ``ibpzoo score``: write each row's log predictive probability under a saved fit."""
    result, reading, covariates = _opened_with_reading(options)
    scored = result.score(reading.data, covariates=covariates)
    scores = scored.to_pandas().rename_axis("row").to_frame("score")
    write_table(options.out, scores)
    mean = scores["score"].mean()
    print(f"Wrote {len(scores):,} scores to {options.out}. Their mean is {mean:,.2f} nats.")
    print(f"The largest Monte Carlo error is {scored['error'].values.max(initial=0):,.2f} nats.")


def encode(options: Namespace) -> None:
    """Run ``ibpzoo encode``: write each row's probability, or amplitude, of each feature."""
    result, reading, covariates = _opened_with_reading(options)
    codes = result.encode(reading.data, options.amplitudes, covariates=covariates)
    table = pd.DataFrame(codes.to_pandas()).rename_axis("row").add_prefix("feature_")
    if "name" in codes.coords:
        table.columns = pd.Index(codes["name"].values)
    write_table(options.out, table)
    print(f"Wrote the {codes.name} of {len(codes):,} rows to {options.out}.")


def exposures(options: Namespace) -> None:
    """Run ``ibpzoo exposures``: write the count that each feature of ``Counts`` gives each row."""
    result, data = _opened(options, (".csv",))
    table = result.exposures(data).to_dataframe().rename_axis(["row", "feature"])
    write_table(options.out, table)
    for path in picture_files(options):
        write_picture(path, result.plot_exposures())
    print(f"Wrote {len(table):,} exposures, each with its 90% interval, to {options.out}.")


def hash(options: Namespace) -> None:
    """Run ``ibpzoo hash``: write each row's hash code under a saved supervised fit."""
    result, data = _opened(options)
    bits = result.hash(data, read_codes(options.base_codes, data))
    table = pd.DataFrame(bits, row_names(data)).rename_axis("row").add_prefix("bit_")
    write_table(options.out, table if options.out.suffix.lower() == ".npy" else table.astype(int))
    print(f"Wrote {len(bits):,} codes of {bits.shape[1]} bits to {options.out}.")


def impute(options: Namespace) -> None:
    """Run ``ibpzoo impute``: write the data with its missing values filled by a saved fit."""
    result, reading, covariates = _opened_with_reading(options)
    filled = result.impute(reading.data, options.draws, covariates=covariates)
    if reading.source is not None and options.out.suffix.lower() == ".csv":
        rewrite(options.out, reading.source, reading.data, filled, options.draws)
    else:
        write_data(options.out, filled, options.draws is not None)
    copies = f"{options.draws or 1:,} completed copies"
    print(
        f"Wrote {copies if options.draws else 'the data, with its gaps filled,'} to {options.out}."
    )
    if options.data is None:
        for line in result._run.axes.set_aside.splitlines():
            print(f"This lacks what was {printable(line)}.")
    elif reading.source is not None and (names := _unfilled(reading.source)):
        print(f"No gap was filled in the columns that the fit set aside: {listed(names)}.")


def locate(options: Namespace) -> None:
    """Run ``ibpzoo locate``: write where each of a saved fit's features lies in each image."""
    result, data = _opened(options, (".csv",))
    places = result.locate(data).to_dataframe().rename_axis(["row", "feature"]).dropna()
    write_table(options.out, places)
    for path in picture_files(options):
        write_picture(path, result.plot_parts(data))
    print(f"Wrote where {len(places):,} parts lie to {options.out}.")


def occurrences(options: Namespace) -> None:
    """Run ``ibpzoo occurrences``: write a table of every occurrence of a feature in each row."""
    result, data = _opened(options, (".csv",))
    table = result.occurrences(data)
    write_table(options.out, table.set_index("row"))
    for path in picture_files(options):
        write_picture(path, result.plot_parts(data))
    print(f"Wrote {len(table):,} occurrences to {options.out}.")


def segment(options: Namespace) -> None:
    """Run ``ibpzoo segment``: write which occurrence of a feature each pixel belongs to."""
    result, data = _opened(options)
    segments = result.segment(data)
    write_data(options.out, segments, False)
    for path in picture_files(options):
        from ibpzoo.reporting.marks import plot_segments

        shown = result._rows(data, {}).take(None)
        write_picture(path, plot_segments(shown, segments.values[: len(shown.values)]))
    print(f"Wrote the segments of {len(segments):,} images to {options.out}.")


def _opened(
    options: Namespace, suffixes: tuple[str, ...] = (".csv", ".npy")
) -> tuple[ibp.Fit, Any]:
    """Check a prediction's files, load its saved fit, and read its rows.

    ``suffixes`` are the endings that --out may have.

    Returns:
        The fit, and the rows of DATA. They are None if there is no DATA, for the training data.
    """
    result, reading, _ = _opened_with_reading(options, suffixes)
    return result, reading.data


def _built_in(options: Namespace) -> ibp.Fit:
    """Open the saved fit for a command that predicts, which a fit of a NumPyro function cannot."""
    result = ibp.load(options.fit)
    if not isinstance(result, ibp.Fit):
        raise InputError(
            f"{options.fit} is a fit of a NumPyro function, for which the command has only summary "
            "and report. Open it in Python, with ibpzoo.load(path, model=function)."
        )
    return result


def _opened_with_reading(
    options: Namespace, suffixes: tuple[str, ...] = (".csv", ".npy")
) -> tuple[ibp.Fit, Reading, pd.DataFrame | None]:
    """Check a prediction's files, load its saved fit, and read its rows and their covariates.

    ``suffixes`` are the endings that --out may have.

    Returns:
        The fit; the reading of DATA, whose data is None if there is no DATA; and the rows'
        covariates, or None.
    """
    if options.out.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {options.out}: end its name in {' or '.join(suffixes)}.")
    inputs = [options.fit, options.data, getattr(options, "base_codes", None)]
    check_files(inputs, [options.out, *picture_files(options)])
    result = _built_in(options)
    if options.data is None:
        return result, Reading(None, []), None
    reading, covariates = _read_for(result, options)
    levels = isinstance(getattr(reading.data, "index", None), pd.MultiIndex)
    if levels and (options.command != "impute" or options.draws):
        reading.data.index = labels_of(reading.data.index)  # results have one column of names
    return result, reading, covariates


def _read_for(result: ibp.Fit, options: Namespace) -> tuple[Reading, pd.DataFrame | None]:
    """Read the new rows in DATA as a fit's own file was read, and say what was read.

    Returns:
        The reading, and the columns that the fit ``result`` took as covariates, or None.
    """
    request = request_like(result._run.axes, options)
    reading, covariates = load_with_covariates(request, covariate_names(result.model))
    if reading.data.ndim > 1:  # or the fit will refuse it
        _say(_described(reading.data, reading.notes))
    return reading, covariates


def _unfilled(source: Source) -> list[str]:
    """The names of a file's columns that have missing cells but are not data, so stay unfilled."""
    table = source.table
    others = np.setdiff1d(np.flatnonzero((table.kinds <= Kind.GAP).any(0)), source.columns)
    return [repr(table.names[j] or j + 1) for j in others.tolist()]


def _shard(words: list[str] | None) -> Shard:
    """Convert the words after --shard to the ``shard`` argument of ``ibpzoo.fit``.

    It is False without the flag, True for the bare flag, and otherwise (address, count, id).
    """
    if not words:
        return words is not None
    if len(words) != 3 or not (words[1] + words[2]).isdecimal():
        raise InputError("--shard takes nothing, or HOST:PORT COUNT ID, as in 127.0.0.1:7100 2 0.")
    return words[0], int(words[1]), int(words[2])


def _save(result: ibp.Fit, path: Path, data: bool = True) -> None:
    """Save a fit where it was asked for or, rather than lose it, in the system's scratch folder.

    ``data`` says whether the file also holds the training rows. Ctrl-C waits until the file is
    written. A fit that went to the scratch folder still raises ``OSError``, which says where it is.
    """
    try:
        with held() as pressed:
            result.save(path, data)
    except OSError as error:
        try:
            spare = Path(tempfile.mkdtemp(prefix="ibpzoo-"), path.name)
            result.save(spare, data)
        except OSError:
            raise error from None
        raise OSError(f"{error} Meanwhile, the fit is saved as {spare}.") from error
    if pressed:
        _say(f"Saved the fit to {path}.")
        raise KeyboardInterrupt


def _likelihood_words(model: Model, data: Any, chains: int, mesh: Any) -> tuple[Any, str]:
    """Check the data for a model that the flags gave. Return it, and words for the likelihood."""
    check_size(engine_for(model), data, chains, mesh)
    likelihood = ibp.Mixed() if takes_as_mixed(model, data, mesh) else model.likelihood
    if not isinstance(likelihood, ibp.Mixed):
        data = observe(as_row(data) if is_samples(model, data) else data, likelihood, borrow=True)[
            0
        ]
        likelihood = likelihood or model.resolved(data, data.shape[1:]).likelihood
    return data, f" Likelihood: {type(likelihood).__name__}."


def _described(values: Any, notes: list[str]) -> str:
    """A sentence on the data that was read: its shape, its missing values and any ``notes``."""
    cells = (
        values.sparse.to_coo() if isinstance(values, pd.DataFrame) and is_sparse(values) else values
    )
    cells = cells.data if is_sparse(cells) else np.asarray(cells)
    missing = sum(np.count_nonzero(pd.isna(block)) for _, block in blocks(cells))
    return (
        f"Read {values.shape[0]:,} rows of {' x '.join(map(str, values.shape[1:])) or 1} with "
        f"{missing:,} gaps{''.join(f'; {note}' for note in notes)}."
    )


def _summarise(result: ibp.Fit | ibp.ProgramFit, options: Namespace) -> None:
    """Print a fit's summary, and draw its features to the file for --plot, if there is one."""
    print(result.summary())
    for path in picture_files(options):
        write_picture(path, result.plot_features())


def _say(message: str) -> None:
    """Print a message to standard error."""
    print(message, file=sys.stderr)
