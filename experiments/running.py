"""Running a study: fit each training set, score the test images, and write it all down."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

import ibpzoo as ibp
from ibpzoo.system.errors import InputError

from . import paper
from .agreement import POOLED, correlations, tied
from .figures import contact_sheet, predictions
from .inputs import at_least, one_of, read_ratings, read_stimuli
from .stimuli import Stimuli
from .studies import STUDIES, Study

DRAWS = 1000
"""How many posterior draws each fit takes by default, as in the paper."""

WARMUP = 400
"""How many steps of warm-up each fit takes.

An eighth of warm-up is exact sweeps, so this gives the paper's 50 sweeps of burn-in.
"""

DIRECTIONS = {"sideways": "only sideways", "both": "sideways, and up and down"}
"""How a report words each choice of shifts."""


class Outcome(NamedTuple):
    """The results of one study.

    Attributes:
        fits: the fit to each condition's training set.
        scores: log predictive probabilities, with a row for each test image and a column for each
            condition.
        claims: statements from the paper, each with whether it holds.
        table: a row for each condition and test image, with any results that the paper has for it.
    """

    fits: dict[str, ibp.Fit]
    scores: pd.DataFrame
    claims: list[tuple[str, bool]]
    table: pd.DataFrame


def conduct(
    study: Study,
    shown: Stimuli,
    settings: str,
    shifts: str | None,
    seed: int,
    draws: int = DRAWS,
    *,
    with_ibp: bool,
) -> Outcome:
    """Fit a study's model to each training set, score the test images, and check its claims.

    Args:
        study: the study's models and claims.
        shown: its training and test images.
        settings: the name of the study's settings to use, such as "paper".
        shifts: "sideways" or "both", or None if the study's features do not shift.
        seed: seeds each fit.
        draws: how many posterior draws each fit takes.
        with_ibp: whether the ordinary IBP is fitted and scored too.
    """
    model = study.model_for(settings, shifts)
    score = study.settings[settings].score

    def fitted(model: ibp.IBP) -> dict[str, ibp.Fit]:
        return {
            name: ibp.fit(model, X, draws=draws, warmup=WARMUP, seed=seed)
            for name, X in shown.training.items()
        }

    fits = fitted(model)
    raw_scores = {
        "": {name: score(fit, shown.test) for name, fit in fits.items() if name != paper.FIGURE_2C}
    }
    if with_ibp:
        plain = ibp.IBP(model.likelihood, alpha=model.alpha)
        raw_scores["ibp_"] = {
            name: fit.score(shown.test).values for name, fit in fitted(plain).items()
        }
    scores = {
        prefix: pd.DataFrame(columns, shown.names).apply(tied)
        for prefix, columns in raw_scores.items()
    }
    pairs = pd.MultiIndex.from_product(
        [list(raw_scores[""]), shown.names], names=["condition", "test"]
    )
    table = pairs.to_frame(index=False)
    for prefix, log_scores in scores.items():
        table[f"{prefix}score"] = log_scores.values.T.ravel()
        table[f"{prefix}share"] = scipy.special.softmax(
            study.power * log_scores.values, 0
        ).T.ravel()
    if len(paper_results := paper.results_for(shown)):
        table = table.merge(paper_results, how="left")
    claims = [(text, bool(holds)) for text, holds in study.claims(scores[""], fits)]
    return Outcome(fits, scores[""], claims, table)


def run_study(
    name: str,
    folder: Path,
    *,
    seed: int = 0,
    settings: str = "paper",
    shifts: str | None = None,
    draws: int = DRAWS,
    stimuli: Path | None = None,
    ratings: Path | None = None,
) -> str:
    """Run one study of Austerweil and Griffiths (2010), and return the report to print.

    Args:
        name: the study's name in ``STUDIES``.
        folder: where its stimuli, fits, table, figures and report are written.
        seed: seeds each fit, and any random stimuli.
        settings: the name of the study's settings to use.
        shifts: whether features shift only "sideways", or "both" ways. None is the study's default.
        draws: how many posterior draws each fit takes.
        stimuli: an .npz file of images to use in place of the paper's, or None.
        ratings: a CSV file of people's ratings to use in place of the paper's, or None.
    """
    study = STUDIES[name]
    at_least(0, seed=seed)
    one_of(name, settings, study.settings)
    if ratings and not study.rated:
        raise InputError(f"People did not rate single images in {name}. Leave out --ratings.")
    if shifts and not study.shifts:
        raise InputError(f"No feature shifts in {name}. Leave out --shifts.")
    shifts = shifts or study.shifts
    shown = read_stimuli(stimuli, study.stimuli(seed)) if stimuli else study.stimuli(seed)
    rated = read_ratings(ratings, shown) if ratings else None
    for source in stimuli, ratings:
        if source and source.resolve() in [
            (folder / file_name).resolve() for file_name in ("stimuli.npz", "table.csv")
        ]:
            raise InputError(f"The study would write over {source}. Rename it, or change --out.")
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {**shown.training, "test": shown.test, "test_names": np.array(shown.names)}
    np.savez(folder / "stimuli.npz", **arrays)  # type: ignore[arg-type]
    contact_sheet(shown).savefig(folder / "stimuli.png", dpi=110)

    fits, scores, claims, table = conduct(
        study, shown, settings, shifts, seed, draws, with_ibp=study.rated
    )
    if rated is not None:
        table = table.drop(columns="rating", errors="ignore").merge(rated, how="left")
    lines = [f"{name}, with the {settings} settings and seed {seed}."]
    if shifts:
        lines.append(f"Features may shift {DIRECTIONS[shifts]} (--shifts {shifts}).")
    lines += [*_sources(stimuli, ratings), ""]
    for condition, fit in fits.items():
        fit.save(folder / f"{condition}.nc")
        fit.plot_features().savefig(folder / f"features-{condition}.png", dpi=110)
        verdict = (
            "converged"
            if fit.converged
            else f"not converged (see ibpzoo summary {folder / condition}.nc)"
        )
        types = f" ({', '.join(fit.types.values)})" if hasattr(fit, "types") else ""
        lines.append(
            f"{condition}: {fit.n_features} feature{'s' * (fit.n_features != 1)}{types}; {verdict}."
        )
    lines += ["", "Log predictive probability:", _brief(scores), ""]
    lines += [f"{'yes' if holds else 'NO ':4}{text}." for text, holds in claims]
    if "rating" in table and (count := table["rating"].count()) >= 3:
        agreement = correlations(table)
        rho = agreement.loc["ours", ("Spearman", POOLED)]
        lines += ["", f"Spearman's correlation with the {count} ratings: {rho:.3f}.", ""]
        lines.append(agreement.to_string(float_format="{:.2f}".format, na_rep="-"))
    table.to_csv(folder / "table.csv", index=False)
    predictions(table, shown, study.power).savefig(folder / "predictions.png", dpi=110)
    (folder / "report.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return "\n".join([*lines, "", f"The stimuli, the table and the figures are in {folder}."])


def _sources(stimuli: Path | None, ratings: Path | None) -> list[str]:
    """The lines of a study's report that say where its images and ratings are from.

    Each argument is the user's file, or None if the paper's were used.
    """
    lines = ["The images are the paper's."]
    if stimuli:
        lines = [f"The images are those in {stimuli}, and any that it lacks are the paper's."]
    if ratings:
        lines.append(f"The ratings are from {ratings}.")
    return [*lines, paper.CREDIT]


def _brief(scores: pd.DataFrame) -> str:
    """Format a table of test images' scores as text, in at most 20 rows.

    A table of more than 12 images is first sorted by its first column, highest first.
    """
    if len(scores) > 12:
        scores = scores.sort_values(scores.columns[0], ascending=False)
    return scores.to_string(float_format="{:.1f}".format, max_rows=20)
