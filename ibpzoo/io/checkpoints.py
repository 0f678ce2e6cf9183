"""Saving a run as it goes, and taking it up again in the same call."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.relabelling import pooled
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.io import migrations, storage
from ibpzoo.io.schedule import AFRESH, Schedule, tried
from ibpzoo.io.schema import phase_of
from ibpzoo.models.model import Model
from ibpzoo.models.spec import from_spec, to_spec
from ibpzoo.sampler.run import Chosen, Run, Setup
from ibpzoo.sampler.sharding import own_path, part_of
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import PathLike, discard_leftovers, writable


class Checkpoint:
    """A file that a call to ``fit`` keeps up to date, so that a stopped run can carry on.

    Among several processes each has its own. Any may stop at any time, so each first writes beside
    its file, and replaces that only when all have written. One moment is then always whole.
    """

    def __init__(self, path: PathLike, mesh: Mesh | None = None) -> None:
        """Check that ``path`` can be written, and load any run that is saved there.

        ``mesh`` has the devices of a fit whose rows are divided among several, or is None.
        """
        self._name = own_path(path, mesh)
        self._values: Any = None
        self._digest = ""
        self._digests: dict[PathLike, str] = {}
        """For each file that was read, the fingerprint of the data that it was made from."""
        self._path = self._next = writable(self._name)
        self._mesh = mesh
        self._schedule = Schedule()
        self._call: dict[str, Any] = {}
        self._saved = self._read(self._path)
        if part_of(mesh):
            self._next = self._path.with_name(f"{self._path.name}.next")
            self._saved = self._common([self._saved, self._read(self._next)])
        discard_leftovers(self._next)

    @property
    def seed(self) -> int | None:
        """The random seed of the run in the checkpoint, or None if no saved run is waiting."""
        return None if self._saved is None else self._saved.run.setup.seed

    @property
    def model(self) -> Model | None:
        """The model of the run in the checkpoint, or None if no saved run is waiting."""
        return None if self._saved is None else self._saved.run.model

    @property
    def asked(self) -> tuple[Model, Chosen | None] | None:
        """The model that the saved run was begun with and how it was chosen, or None if no run."""
        if self._saved is None or self._saved.call is None:
            return None
        return from_spec(self._saved.call["model"]), self._saved.run.setup.chosen

    @property
    def is_unscreened(self) -> bool:
        """Whether the checkpoint holds a run that began without looking for outliers."""
        return self._saved is not None and self._saved.run.model.discounted is None

    def attach(self, values: Any, digest: str, model: Model) -> None:
        """Keep the data to save with each checkpoint, refusing it if the saved run's differs.

        Args:
            values: the checked data.
            digest: its fingerprint.
            model: the model, whose columns' levels must also be those of the saved run.
        """
        self._values = values
        self._digest = digest
        for name, saved_digest in self._digests.items():
            if saved_digest != digest:
                self._name = name
                raise self._refusal("other data")
        # A category's cells are the places of its levels, which stay the same if those are renamed.
        levels = _levels(model)
        saved_levels = _levels(self._saved.run.model if self._saved else model)
        if levels.keys() == saved_levels.keys() and levels != saved_levels:
            raise self._refusal("other data")

    def resume(self, asked: Model, setup: Setup, draws: int | None, **settings: Any) -> Run | None:
        """Return the checkpoint's run to carry on from, or None if nothing is saved yet.

        It records this call for later saves, and raises ``InputError`` if the saved run was started
        by a different call.

        Args:
            asked: the model as the call gave it.
            setup: this call's setup, whose supervision and inputs must match the saved run's.
            draws: how many draws the call wants, if it says. The saved run may not have more.
            settings: the other arguments that must match, such as the seed, chains and warm-up.
        """
        try:
            self._call = json.loads(json.dumps({"model": to_spec(asked), **settings}))
            self._call["part"] = (part := part_of(self._mesh)) and list(part)
        except ValueError as error:
            raise InputError(f"This fit cannot have a checkpoint. {error}") from error
        if self._saved is None:
            return None
        saved = self._saved
        self._saved = None
        run = saved.run
        call = dict(saved.call or {})
        if migrations.is_same_call(saved.version, call["model"], self._call["model"]):
            call["model"] = self._call["model"]
        for name, value in self._call.items():
            if call.get(name) != value:
                causes = {"model": "another model", "part": "other processes"}
                raise self._refusal(causes.get(name, f"{name}={call.get(name)}"))
        for name in "triplets", "base", "classes":
            asked_array, saved_array = (
                getattr(source.supervision, name, ()) for source in (setup, run.setup)
            )
            if not np.array_equal(asked_array, saved_array):
                raise self._refusal("other labels, triplets or base codes")
        for name in {*setup.inputs, *run.setup.inputs}:
            if not np.array_equal(setup.inputs.get(name, ()), run.setup.inputs.get(name, ())):
                raise self._refusal(f"other {name}")
        if draws is not None and run.made > draws:
            raise InputError(
                f"The checkpoint {self._name} has {run.made:,} draws, which is more than "
                f"{draws:,}. Ask for that many or more. {AFRESH}"
            )
        # The classes' names may have changed, so this call's are used.
        current, earlier = setup.supervision, run.setup.supervision
        supervision = current and earlier and earlier._replace(names=current.names)
        ranges = run.setup.ranges or setup.ranges
        return run.replace(axes=setup.axes, supervision=supervision, ranges=ranges)

    def offer(self, run: Run) -> None:
        """Save the run to the checkpoint, if every process finds that the next save is due."""
        if gathered(self._mesh, self._schedule.is_due()).all():
            self.save(run)

    def save(self, run: Run) -> None:
        """Write the run to the checkpoint, and set when the next save is due.

        If writing fails it only warns and the run goes on, as stopping would lose more.
        """
        with self._schedule.saving():
            stored = storage.Stored(pooled(run, self._mesh), self._values, self._digest, self._call)
            written = tried(lambda: storage.write(self._next, stored))
            if gathered(self._mesh, written).all() and self._next != self._path:
                tried(lambda: self._next.replace(self._path))

    def _read(self, path: Path) -> storage.Stored | None:
        """Load a checkpoint file and note its data's fingerprint. None if it is absent or empty.

        A damaged file, or a saved fit that is no checkpoint, raises ``InputError``.
        """
        if not (path.exists() and path.stat().st_size):
            return None
        try:
            saved = storage.read(path)
        except ValueError as error:
            cause = str(error).partition(". ")[0]
            raise InputError(f"Cannot carry on: {cause}. {AFRESH}") from error
        if saved.call is None:
            raise InputError(
                f"{self._name} is a saved fit, and not a checkpoint. Name another file. For more "
                "draws of that fit, use load(path).sample_more(draws)."
            )
        self._digests[self._name if path == self._path else path] = saved.digest
        return saved

    def _common(self, both: list[storage.Stored | None]) -> storage.Stored | None:
        """Choose the latest save that every process has, so that all resume from the same point.

        ``both`` is what this process's checkpoint and its ".next" file hold, with None for one that
        is absent. If the ".next" file is chosen, it replaces the checkpoint. The result is None if
        nothing was saved, and ``InputError`` is raised if the processes have no save in common.
        """
        local_moments = [_moment(saved.run) if saved else [-i] * 5 for i, saved in enumerate(both)]
        all_moments = gathered(self._mesh, local_moments)
        for moment in all_moments[0, ::-1].tolist():
            if moment[0] >= 0 and (all_moments == moment).all(-1).any(1).all():
                if local_moments[0] != moment:
                    self._next.replace(self._path)
                return both[local_moments.index(moment)]
        raise InputError(
            f"The checkpoint {self._name} and those of the other processes are not from one "
            "moment of one fit. Put back any that is missing, or delete them all to start afresh."
        )

    def _refusal(self, cause: str) -> InputError:
        """The error, for the caller to raise, for a checkpoint that a different call started.

        ``cause`` is a phrase for what differs, such as "other data".
        """
        return InputError(
            f"The checkpoint {self._name} is from a fit with {cause}. To carry on, make the same "
            f"call as then. {AFRESH}"
        )


def _levels(model: Model) -> dict[str, Any]:
    """The levels of each column of a mixed table, by the column's name and kind."""
    table = model.resolved_likelihood.table
    return {f"{column.name}: {column.kind}": column.levels for column in table}


def _moment(run: Run) -> list[int]:
    """Five integers that identify how far a run has got, to compare processes' checkpoints.

    They are its seed, its search's steps, all the steps and sweeps done, its truncation, and a
    checksum of its phase's name.
    """
    phase = zlib.crc32(phase_of(run).encode())
    return [run.setup.seed % 2**31, run.steps, run.done, run.states.size, phase]
