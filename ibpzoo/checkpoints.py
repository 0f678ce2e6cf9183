"""Saving a run as it goes, and taking it up again in the same call."""

from __future__ import annotations

import dataclasses
import json
import time
import warnings
from typing import Any

import numpy as np

from . import storage
from .files import PathLike, discard_leftovers, writable
from .models.model import Model
from .models.supervised import Supervised
from .models.supervision import Supervision
from .run import Run
from .spec import to_spec

LEAST_SECONDS, MOST_SECONDS = 1.0, 60.0
"""Between saves there is a tenth of the time so far, within these limits."""

WORK_PER_SAVE = 10
"""However, the work between two saves takes at least this many times as long as a save."""

_AFRESH = "To start afresh, delete it or name another file."


class Checkpoint:
    """One file that a call to ``fit`` keeps up to date."""

    def __init__(self, path: PathLike, values: np.ndarray, digest: str) -> None:
        self._name, self._path, self._values, self._digest = path, writable(path), values, digest
        self._began = self._due = time.monotonic()
        self._call: dict[str, Any] = {}
        self._saved: storage.Stored | None = None
        if self._path.exists() and self._path.stat().st_size:
            try:
                self._saved = storage.read(self._path)
            except ValueError as error:
                cause = str(error).partition(". ")[0]
                raise ValueError(f"Cannot carry on: {cause}. {_AFRESH}") from error
            if self._saved.call is None:
                raise ValueError(
                    f"{path} is a saved fit, and not a checkpoint. Name another file. For more "
                    "draws of that fit, use load(path).sample_more(draws)."
                )
            if self._saved.digest != digest:
                raise self._refusal("other data")
        discard_leftovers(self._path)

    @property
    def seed(self) -> int | None:
        """That of the run so far, if there is one."""
        return None if self._saved is None else self._saved.run.seed

    def resume(
        self, asked: Model, supervision: Supervision | None, draws: int | None, **settings: Any
    ) -> Run | None:
        """The run so far, if there is one. It must have been started by a call like this one."""
        try:
            self._call = json.loads(json.dumps({"model": to_spec(asked), **settings}))
        except ValueError as error:
            raise ValueError(f"This fit cannot have a checkpoint. {error}") from error
        if self._saved is None:
            return None
        run, call, self._saved = self._saved.run, self._saved.call or {}, None
        for name, value in self._call.items():
            if call.get(name) != value:
                other = "another model" if name == "model" else f"{name}={call.get(name)}"
                raise self._refusal(other)
        if supervision is not None and run.supervision is not None:
            for name in ("triplets", "base", "classes"):
                if not np.array_equal(getattr(supervision, name), getattr(run.supervision, name)):
                    raise self._refusal("other labels, triplets or base codes")
        if draws is not None and run.made > draws:
            raise ValueError(
                f"The checkpoint {self._name} has {run.made:,} draws, which is more than "
                f"{draws:,}. Ask for that many or more. {_AFRESH}"
            )
        return run

    def offer(self, run: Run) -> None:
        """Save, if it is time to."""
        if time.monotonic() >= self._due:
            self.save(run)

    def save(self, run: Run) -> None:
        """Save now. If that fails the run goes on, as stopping would lose more."""
        began = time.monotonic()
        try:
            storage.write(self._path, storage.Stored(run, self._values, self._digest, self._call))
        except OSError as error:
            warnings.warn(f"Sampling goes on, but the checkpoint lags. {error}", stacklevel=2)
        now = time.monotonic()
        wait = min(max((now - self._began) / 10, LEAST_SECONDS), MOST_SECONDS)
        self._due = now + max(wait, WORK_PER_SAVE * (now - began))

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self._name} is from a fit with {cause}. To carry on, make the same "
            f"call as then. {_AFRESH}"
        )


def as_asked(model: Model, resolved: Model) -> Model:
    """A model as the user gave it, but with any functions turned into tables.

    Priors resolved from the data would not do, as their last digits depend on the machine.
    """
    if isinstance(model, Supervised):
        return model
    return dataclasses.replace(resolved, likelihood=model.likelihood, alpha=model.alpha)
