"""From a supervised run's draws to the bits that it reports, and to its hash code."""

from __future__ import annotations

import functools

import numpy as np
import scipy.special

from ibpzoo.analysis.findings import Doubt, Findings
from ibpzoo.analysis.relabelling import PERSISTS, SAME, Relabelled
from ibpzoo.data.observations import is_large
from ibpzoo.hashing.encoder import new_bits
from ibpzoo.hashing.keeping import rows_to_keep
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervision.codebook import MOST_ROWS
from ibpzoo.models.supervision.labels import Code, Kept, Supervision
from ibpzoo.sampler.draws import Arrays
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

MOST_AVERAGED = 8192
"""Of more draws than this, only some are averaged."""

_OFF = -40.0
"""The bias of a bit in a draw where no row has it."""


class BitFindings(Findings):
    """What a supervised run found, before its code is fixed."""

    noun, counted = "bit", "new bit"
    agreement, claim = "kept to one code", "the draws have settled"

    def __init__(self, run: Sampled, model: Supervised, supervision: Supervision) -> None:
        super().__init__(run)
        self.model = model
        self.supervision = supervision
        self._kept = run.draws.kept()

    @property
    def _mean_codes(self) -> np.ndarray:
        """(chains, bits, rows): the share of each chain's draws in which a row has a bit."""
        run = self.run
        sums = np.asarray(run.running_means.codes)[:, : run.states.size, : run.axes.shape[0]]
        return sums.astype(np.float32) / run.draws.made

    @property
    def _tells_apart(self) -> np.ndarray:
        """(chains, bits): whether a bit counts, which it does if it tells some rows from others."""
        codes = self._mean_codes
        return (codes.max(-1) > PERSISTS) & (codes.min(-1) < PERSISTS)

    @functools.cached_property
    def found(self) -> Relabelled:
        """The bits that are reported. Chains that have one code have it in the same columns."""
        run = self.run
        code = self.supervision.code
        codes = self._mean_codes
        best = run.best_chain
        best_codes = codes[best]
        if code is None:
            columns = np.flatnonzero(self._tells_apart[best])
            columns = columns[np.argsort(-best_codes[columns].sum(1), kind="stable")]
        else:
            columns = code.columns
        centred = codes[:, columns] - codes[:, columns].mean(-1, keepdims=True)
        lengths = np.linalg.norm(centred, axis=-1)
        same = (centred * centred[best]).sum(-1) >= SAME * lengths * lengths[best]
        same &= (lengths > 0) == (lengths[best] > 0)
        agrees = same.all(1)
        zeros = np.zeros(same.shape, int)
        means = self._mean_sites(columns, agrees)
        pixels = len(run.units.centre)
        mean_codes = codes[agrees][:, columns].mean(0).T
        return Relabelled(
            features=self.model.features_of(means).reshape(len(columns), pixels).astype(np.float64),
            offset=np.ravel(means.get("offset", run.units.centre)),
            codes=mean_codes,
            usage=codes[agrees][:, columns].mean((0, 2), np.float64),
            types=np.ones((len(columns), 1)),
            agrees=agrees,
            slots=np.where(same, columns, -1),
            shifts=zeros,
            signs=zeros + 1,
            centring=zeros[0],
            disputed=0,
            amplitudes=mean_codes,
            occurrences=mean_codes.sum(0),
        )

    @property
    def subject(self) -> str:
        return type(self.model).__name__

    @property
    def classes(self) -> tuple[np.ndarray, tuple[str, ...]]:
        return self.supervision.classes, self.supervision.names

    def concluded(self, values: np.ndarray | None) -> Sampled:
        """Build the hash code from the draws, and return the run with that code fixed in it.

        ``values`` is the training data. None, for data that was not saved, raises ``InputError``.
        """
        if values is None:
            raise InputError(
                "This checkpoint's data was too large to be saved with it, and the hash code "
                "needs it. Repeat the call to fit that wrote it."
            )
        found = self.found
        x = values.reshape(len(values), -1)
        columns = found.slots[found.agrees][0]
        means = self._mean_sites(columns, found.agrees)
        supervision = self.supervision
        size = self.run.states.size
        near = columns >= size - self.model.near_bits(size) * bool(supervision.by_distance)
        screened = self.model.screened(values).reshape(x.shape)
        encoder = self.model.encoder(screened, supervision, means, found.codes, near)
        if (ranges := self.run.setup.ranges) is not None and "unit_rows" not in encoder:
            encoder |= {"low_limit": ranges.low_limit, "high_limit": ranges.high_limit}
        training = new_bits(encoder, x)
        if self.model.infers_length:  # a short code has no spare bits to mend the encoder's slips
            training[supervision.known] = found.codes[supervision.known] > 0.5
        code = Code(encoder, columns, means["bit_weights"], training)
        if is_large(values):  # it will not be saved, and an update needs some of it
            rows = rows_to_keep(supervision, 0)
            supervision = supervision._replace(kept=Kept(rows, values[rows]))
        return self.run.replace(supervision=supervision._replace(code=code))

    def truncation_note(self) -> str | None:
        """Warn that the truncation binds only if the length is inferred, and not a budget."""
        return super().truncation_note() if self.model.infers_length else None

    @property
    def model_doubts(self) -> list[Doubt]:
        """A doubt, in a list, if the code orders held-out triplets no better than chance."""
        held_out = self.supervision.held_out
        two_errors = min(self.supervision.known.sum(), MOST_ROWS) ** -0.5
        if held_out is None or held_out >= 0.5 + two_errors:
            return []
        return [
            Doubt(
                "This model finds too little in X about which rows are neighbours, so new rows' "
                "codes may be no better than chance.",
                "Check that the labels or triplets follow the order of X's rows. Otherwise give "
                "more rows or better columns, or use the default SupervisedProbitIBP, whose bits "
                "need not be linear in X.",
            )
        ]

    def _disagreement(self) -> Doubt:
        """Return the doubt to report when the chains drifted to different codes."""
        agrees = self.found.agrees
        lengths = ", ".join(map(str, self._tells_apart.sum(1)))
        return Doubt(
            f"The chains have different codes, of {lengths} bits: {agrees.sum()} of {len(agrees)} "
            "have the one reported, which is the best chain's.",
            "It can be used, but test it on rows that the fit has not seen, and do not rely on "
            "intervals.",
        )

    def sites_at(self, columns: np.ndarray, chain: int, draw: int) -> Arrays:
        """Return one kept draw of the sites that an encoder needs, for the chosen bits.

        Args:
            columns: the state's column behind each bit, in the order wanted.
            chain, draw: which kept draw.

        Returns:
            Arrays by name. They include each bit's probit ``bias``, whether the draw ``used`` it,
            and the ``bit_weights``, which start with those of any base bits.
        """
        kept = {name: values[chain, draw] for name, values in self._kept.items()}
        matches = kept["slot"] == columns[:, None]
        base = self.supervision.base.shape[1]
        used = matches.any(1)
        place = matches.argmax(1)
        sites: Arrays = {name: kept[name] for name in ("offset", "noise") if name in kept}
        for name in {"features", "coefficients"} & set(kept):
            sites[name] = (kept[name][place].T * used).T
        if "features" in sites:  # the copies of a repeated bit share what it adds to a row
            sites["features"] = (sites["features"].T / np.bincount(columns)[columns]).T
        log_sticks = np.minimum(-np.cumsum(kept["breaks"], dtype=np.float64), -1e-30)
        sites["bias"] = np.where(used, scipy.special.ndtri_exp(log_sticks[place]), _OFF)
        sites["used"] = used
        if "bit_weights" in kept:
            weights = kept["bit_weights"]
            sites["bit_weights"] = np.r_[weights[:base], weights[base + place] * used]
        else:
            sites["bit_weights"] = np.full(base + len(columns), self.model.weights)
        return sites

    def _mean_sites(self, columns: np.ndarray, chains: np.ndarray) -> Arrays:
        """Return the posterior means of the sites that an encoder needs, by name.

        A bit's features, coefficients and bias are averaged only over the draws that use it.

        Args:
            columns: the state's column behind each bit, in the order wanted.
            chains: a boolean for each chain, true for those to average.
        """
        sums: Arrays = {}
        kept = len(self.run.draws.numbers)
        numbers = range(0, kept, -(-kept * int(chains.sum()) // MOST_AVERAGED))
        for chain in np.flatnonzero(chains).tolist():
            for draw in numbers:
                sites = self.sites_at(columns, chain, draw)
                sites["bias"] = sites["bias"] * sites["used"]
                for name, values in sites.items():
                    sums[name] = sums.get(name, 0.0) + values.astype(np.float64)
        used = np.maximum(sums.pop("used"), 1)
        draws = chains.sum() * len(numbers)
        by_bit = ("features", "coefficients", "bias")
        return {
            name: (total.T / (used if name in by_bit else draws)).T for name, total in sums.items()
        }
