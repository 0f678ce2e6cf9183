"""The subcommands and flags of the command ``ibpzoo``, with their help."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import ibpzoo as ibp

_DATA = "a table, a file of arrays, a recording, a film, an image stack, or a folder of images"
"""The help for the argument DATA."""


def argument_parser() -> argparse.ArgumentParser:
    """Build the argument parser of the command ``ibpzoo``, with all its subcommands."""
    parser = argparse.ArgumentParser(
        prog="ibpzoo",
        description="Find the hidden parts in data without being told how many there are.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"ibpzoo {ibp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> Any:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.set_defaults(command=name)
        sub.add_argument("--traceback", action="store_true", help="show where an error arose")
        return sub.add_argument

    def prediction(name: str, purpose: str, needs_data: bool = True) -> Any:
        add = command(name, purpose)
        add("fit", type=Path, metavar="FIT.nc", help="a saved fit")
        about = _DATA + "; default: the training data" * (not needs_data)
        add("data", type=Path, nargs=None if needs_data else "?", metavar="DATA", help=about)
        add(
            "--out", type=Path, required=True, metavar="FILE.csv", help="where to write the results"
        )
        _reading_options(add)
        return add

    add = command("demo", "Find six pairs of parts that move about in 144 scenes, and draw them.")
    add("--out", type=Path, default=Path("ibpzoo-demo"), metavar="DIR", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="for the scenes and the fit; default: 0")

    add = command("fit", "Choose a model for a data file, fit it, save it and print its summary.")
    add("data", type=Path, metavar="DATA", help=_DATA)
    add(
        "--out", type=Path, metavar="FIT.nc", help="default: beside DATA, under a name that is free"
    )
    add("--no-data", action="store_true", help="save it without the rows and their names")
    add(
        "--checkpoint",
        type=Path,
        metavar="FILE.nc",
        help="save as it goes; the same command carries on from there",
    )
    add("--plot", type=Path, metavar="FILE.png", help="also draw the features")
    add(
        "--model",
        type=str.lower,
        choices=("ibp", "tibp", "typed", "lpm", "lgm"),
        help="tibp lets features move; typed learns if each turns, grows or flips; lpm and lgm "
        "learn hash codes; default: chosen from the data if no flag states a model, lpm with "
        "--labels or --triplets, tibp with --repeats, and otherwise ibp",
    )
    add("--spec", type=Path, metavar="MODEL.toml", help="a file that states the whole model")
    add(
        "--covariates",
        nargs="+",
        action="extend",
        dest="covariate_names",
        metavar="COLUMN",
        help="columns that are known of each row, whose effects are estimated beside the features",
    )
    add("--triplets", type=Path, metavar="FILE", help="lines of: a row, its neighbour, and another")
    add("--base-codes", type=Path, metavar="FILE", help="each row's bits of a code to extend")
    add("--kernel", choices=("rbf", "linear"), help="the lpm's features; default: rbf")
    add("--encoder", type=Path, metavar="FILE.npz", help="also save the hash encoder by itself")
    add(
        "--neighbourhood",
        type=float,
        metavar="SHARE",
        help="how much of a hash code follows distances and not labels, such as 0 or 0.5; by "
        "default every bit of the lpm follows both",
    )
    add(
        "--likelihood",
        type=str.lower,
        metavar="NAME",
        help="noisy-or (the default for 0/1 data), linear-gaussian (for any other), or another "
        "of the library's, such as counts for counts that add up, poisson, or mixed for a table "
        "with columns of several kinds",
    )
    add(
        "--known",
        type=Path,
        dest="known_features",
        metavar="FILE",
        help="for counts: a table of features to hold fixed, such as a catalogue of signatures",
    )
    add(
        "--amplitudes",
        choices=("positive", "signed", "none"),
        help="let a row have each feature to a degree, as it has a trait; default: none, but as "
        "the data needs for a recording",
    )
    add(
        "--repeats",
        action=argparse.BooleanOptionalAction,
        help="let a moving feature occur many times in a row, as events do in a recording",
    )
    add(
        "--spacing",
        type=int,
        metavar="N",
        help="the least samples or pixels between occurrences; default: as a recording needs",
    )
    add(
        "--edges",
        choices=("clip", "inside"),
        help="whether a moving feature may hang over the edge; default: as the data needs",
    )
    add(
        "--heavy-tails",
        action=argparse.BooleanOptionalAction,
        help="Student-t noise, or Gaussian with no cell discounted; default: as the data needs",
    )
    add(
        "--ink",
        type=int,
        choices=(0, 1),
        help="the value that noisy-or features are made of; default: 0 for images on white",
    )
    add(
        "--feature-shape",
        type=int,
        nargs="+",
        metavar="N",
        help="a moving feature's height and width, or its length; default: found from a "
        "recording or from opaque objects, and otherwise the item's",
    )
    add("--rotations", type=float, nargs="+", metavar="DEGREES", help="such as 0 90 180 270")
    add("--scalings", type=float, nargs="+", metavar="FACTOR", help="such as 1 2")
    add("--flips", action="store_true", help="let features be mirrored left to right")
    add("--still", action="store_true", help="keep features centred as they turn, grow or flip")
    add(
        "--anchored",
        action=argparse.BooleanOptionalAction,
        help="make some row show each feature in its own pose; default: if there are few rows",
    )
    add(
        "--max-features",
        type=int,
        metavar="N",
        help="fix the truncation, or the budget of new bits",
    )
    add("--draws", type=int, metavar="N", help="draws from each chain; default: as the data needs")
    add("--warmup", type=int, metavar="N", help="most steps of warm-up; default: up to 800")
    add("--chains", type=int, default=4, metavar="N", help="default: 4")
    add("--seed", type=int, metavar="N", help="to make the fit repeatable")
    add(
        "--shard",
        nargs="*",
        metavar="ADDRESS COUNT ID",
        help="spread the rows over all devices; with the first process's HOST:PORT, how many "
        "processes there are and this one's id from 0, over all of them, each with its own DATA",
    )
    _reading_options(add)
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show the phase and the time left, in a log as plain lines; default: on a terminal",
    )

    add = command("update", "Teach a saved hash code more rows or classes, and keep its old bits.")
    add("fit", type=Path, metavar="FIT.nc", help="a saved supervised fit")
    add("data", type=Path, metavar="DATA", help=_DATA)
    add("--out", type=Path, required=True, metavar="NEW.nc", help="where to save the whole code")
    add("--base-codes", type=Path, metavar="FILE", help="the new rows', if the first fit had any")
    add("--encoder", type=Path, metavar="FILE.npz", help="also save the whole encoder by itself")
    add("--seed", type=int, metavar="N", help="to make the update repeatable")
    _reading_options(add)

    add = command("summary", "Print what a saved fit found, and whether to trust it.")
    add("fit", type=Path, metavar="FIT.nc", help="a saved fit")
    add("--plot", type=Path, metavar="FILE.png", help="also draw the features")

    add = command("report", "Write a saved fit's report: one HTML page that needs no network.")
    add("fit", type=Path, metavar="FIT.nc", help="a saved fit")
    add("--out", type=Path, metavar="FILE.html", help="default: beside the fit, as FIT.html")
    add("--rows", action="store_true", help="also show some rows' names and values, and outliers")

    prediction("score", "Write each row's log predictive probability.")
    add = prediction("encode", "Write the probability that each row has each feature.")
    add("--amplitudes", action="store_true", help="write each row's amplitudes instead")
    add = prediction(
        "exposures", "Write the count that each feature gives each row.", needs_data=False
    )
    add("--plot", type=Path, metavar="FILE.png", help="also draw the training rows as stacked bars")
    add = prediction("hash", "Write each row's hash code.")
    add(
        "--base-codes",
        type=Path,
        metavar="FILE",
        help="each row's bits of the code that it extends",
    )
    add = prediction("impute", "Fill in the gaps with their posterior means.", needs_data=False)
    add("--draws", type=int, metavar="N", help="write N completed copies instead, noise included")
    add = prediction("locate", "Write where each feature lies in each image.", needs_data=False)
    add(
        "--plot",
        type=Path,
        metavar="FILE.png",
        help="also draw the first images beside their parts",
    )
    add = prediction(
        "occurrences", "Write a line for each occurrence of a feature.", needs_data=False
    )
    add("--plot", type=Path, metavar="FILE.png", help="also mark them on the first rows")
    add = prediction("segment", "Write which occurrence each pixel belongs to.", needs_data=False)
    add("--plot", type=Path, metavar="FILE.png", help="also draw the first images' segments")

    add = command("experiment", "Run one of the papers' studies.")
    studies = "base-pairs", "one-or-two", "invariance-type", "hash-extension", "synthetic-hashing"
    add("name", choices=studies)
    add("--out", type=Path, required=True, metavar="DIR", help="where to write the results")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--settings",
        metavar="NAME",
        help="paper (default) or learned; for one-or-two also counted or counted-apart; for "
        "invariance-type also fine; for hash-extension, default, paper or both",
    )
    add(
        "--shifts",
        choices=("sideways", "both"),
        help="which ways features may shift; default: sideways for one-or-two, both for base-pairs",
    )
    add(
        "--features",
        choices=("raw", "roots"),
        help="for hash-extension: give every method X as it is (default), or its square roots",
    )
    add("--draws", type=int, metavar="N", help="default: the paper's 1,000, or fewer for hashing")
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="for hash-extension: an .npz file, or the folder of Animals with Attributes; "
        "default: scikit-learn's digits",
    )
    add("--repeats", type=int, metavar="N", help="for hash-extension: draws of classes; default: 5")
    add(
        "--classes",
        type=int,
        nargs="+",
        metavar="N",
        help="for hash-extension: how many are new; default: 5 10, or 3 5 for the digits",
    )
    add(
        "--stimuli",
        type=Path,
        metavar="FILE.npz",
        help="your own images, laid out as in the stimuli.npz that it writes",
    )
    add(
        "--ratings",
        type=Path,
        metavar="FILE.csv",
        help="mean ratings, in columns condition, test and rating",
    )
    return parser


def _reading_options(add: Any) -> None:
    """Add the flags that say how to read a data file. ``add`` is a parser's ``add_argument``."""
    add(
        "--variable",
        metavar="NAME",
        help="the array in a .mat or .npz; default: X, or the only one",
    )
    add("--sheet", metavar="NAME", help="the workbook's sheet; default: the only one with a table")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a table's first line names its columns; default: if it is text",
    )
    add("--skip", type=int, default=0, metavar="N", help="pass over this many lines first")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , if the file leaves it open")
    add(
        "--labels",
        metavar="COLUMN",
        help="the column or array that holds the classes, and so is not data; for images, folder",
    )
    add(
        "--drop",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns to leave out, by name or by number from 1",
    )
    add(
        "--keep",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns that are data, although they look like ids",
    )
    either = argparse.BooleanOptionalAction
    add("--transpose", action=either, help="items are the columns, or the last axis")
    add("--threshold", type=float, metavar="VALUE", help="make 1 of what is above it, and else 0")
    add("--invert", action=either, help="swap dark and light, or 0 and 1")
    add("--shape", type=int, nargs="+", metavar="N", help="each flat row's height and width")
    add("--encoding", metavar="NAME", help="of text that is not Unicode, such as cp1251 or gbk")
    add(
        "--missing",
        nargs="+",
        action="extend",
        metavar="MARKER",
        help="more words or numbers that mean a missing value, such as -99",
    )
    add(
        "--not-missing",
        nargs="+",
        action="extend",
        metavar="WORD",
        help="words that are levels, although they usually mean a missing value, such as NA",
    )
    add(
        "--categories",
        action=either,
        help="keep columns of text as categories, or set them aside; default: keep them",
    )
    add("--separator", metavar="MARK", help="what lies between values, or none for one column")
