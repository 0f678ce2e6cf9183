"""Running a study: fit each training set, score the test images, and write it all down."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats

import ibpzoo as ibp

from .figures import contact_sheet, predictions
from .inputs import at_least, one_of, read_ratings, read_stimuli
from .stimuli import Stimuli
from .studies import STUDIES, Study

DRAWS = 1000
WARMUP = 400
"""An eighth of warm-up is exact sweeps, so these are the paper's 50 of burn-in and 1,000 after."""


class Outcome(NamedTuple):
    """What a study found."""

    fits: dict[str, ibp.Fit]
    scores: pd.DataFrame
    """Test images by conditions."""
    claims: list[tuple[str, bool]]


def conduct(study: Study, shown: Stimuli, settings: str, seed: int, draws: int = DRAWS) -> Outcome:
    """Fit and score."""
    model = study.models[settings]
    with warnings.catch_warnings():
        if model.max_features:  # these settings mean the truncation to bind
            warnings.filterwarnings("ignore", "The truncation binds")
        fits = {
            name: ibp.fit(model, X, draws=draws, warmup=WARMUP, seed=seed)
            for name, X in shown.training.items()
        }
    scores = pd.DataFrame(
        {name: fit.score(shown.test).values for name, fit in fits.items()}, shown.names
    )
    return Outcome(
        fits, scores, [(text, bool(holds)) for text, holds in study.claims(scores, fits)]
    )


def run_study(
    name: str,
    folder: Path,
    *,
    seed: int = 0,
    settings: str = "paper",
    draws: int = DRAWS,
    stimuli: Path | None = None,
    ratings: Path | None = None,
) -> str:
    """Write a study's stimuli, fits, table and figures to a folder, and return what to print."""
    study = STUDIES[name]
    at_least(0, seed=seed)
    one_of(name, settings, study.models)
    if ratings and not study.rated:
        raise ValueError(f"People did not rate single images in {name}. Leave out --ratings.")
    shown = study.stimuli(seed) if stimuli is None else read_stimuli(stimuli, study.stimuli(seed))
    rated = None if ratings is None else read_ratings(ratings, shown)
    for given in stimuli, ratings:
        if given and given.resolve() in [
            (folder / n).resolve() for n in ("stimuli.npz", "table.csv")
        ]:
            raise ValueError(f"The study would write over {given}. Rename it, or change --out.")
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {**shown.training, "test": shown.test, "test_names": np.array(shown.names)}
    np.savez(folder / "stimuli.npz", **arrays)  # type: ignore[arg-type]
    contact_sheet(shown).savefig(folder / "stimuli.png", dpi=110)

    fits, scores, claims = conduct(study, shown, settings, seed, draws)
    table = scores.rename_axis("test").reset_index().melt("test", None, "condition", "score")
    table["share"] = scipy.special.softmax(study.power * scores.values, 0).T.ravel()
    table = table[["condition", "test", "score", "share"]]
    lines = [f"{name}, with the {settings} settings and seed {seed}.", ""]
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
    if rated is not None:
        table = table.merge(rated, how="left")
        both = table.dropna()
        rho = scipy.stats.spearmanr(both["share"], both["rating"]).statistic
        lines += ["", f"Spearman's correlation with the {len(both)} ratings: {rho:.3f}."]
    table.to_csv(folder / "table.csv", index=False)
    predictions(table, shown, study.power).savefig(folder / "predictions.png", dpi=110)
    (folder / "report.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return "\n".join([*lines, "", f"The stimuli, the table and the figures are in {folder}."])


def _brief(scores: pd.DataFrame) -> str:
    if len(scores) > 12:
        scores = scores.sort_values(scores.columns[0], ascending=False)
    return scores.to_string(float_format="{:.1f}".format, max_rows=20)
