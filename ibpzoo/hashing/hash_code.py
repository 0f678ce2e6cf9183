"""What a supervised fit does with new rows: hash them, and find their neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.special

from ibpzoo.analysis.explainer import row_seeds_of
from ibpzoo.analysis.posterior_draws import spread
from ibpzoo.data.new_data import RowData
from ibpzoo.hashing import neighbours
from ibpzoo.hashing.bits import BitFindings
from ibpzoo.hashing.encoder import BATCH, new_bits
from ibpzoo.inference.numerics.triplets import sides
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervised_gaussian import SupervisedGaussianIBP
from ibpzoo.models.supervision.basis import lift
from ibpzoo.models.supervision.labels import Code, Supervision, as_bits
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

AVERAGED_DRAWS = 128
PREDICTIVE_DRAWS = 1024


class CodeFacts(NamedTuple):
    """What there is to say of a hash code."""

    size: str
    triplets: str
    rows: int
    """How many are in a triplet."""
    training: float
    """The share of the triplets that the training rows' codes order rightly."""
    held_out: float | None


class HashCode(BitFindings):
    """What a supervised run found, with its fixed code."""

    def __init__(
        self, run: Sampled, model: Supervised, supervision: Supervision, code: Code
    ) -> None:
        super().__init__(run, model, supervision)
        self.code = code
        self._earlier = supervision.earlier

    @property
    def encoders(self) -> tuple[dict[str, np.ndarray], ...]:
        """Those of the first fit and of each update, in order."""
        return *(self._earlier.encoders if self._earlier else ()), self.code.encoder

    @property
    def weights(self) -> np.ndarray:
        """Of every bit."""
        return np.r_[self._earlier.weights if self._earlier else [], self.code.weights]

    @property
    def stored(self) -> tuple[np.ndarray, ...]:
        """For the first fit and each update, the codes that it gave to its new rows."""
        if self._earlier is None:
            return (self.training_bits,)
        return *self._earlier.stored, self.training_bits[len(self._earlier.widths) :]

    @property
    def exported(self) -> dict[str, np.ndarray]:
        """The arrays of ``save_encoder``. After an update, each name has its encoder's number."""
        if self._earlier is None:
            return self.code.encoder
        each = {f"{i}.{name}": a for i, own in enumerate(self.encoders) for name, a in own.items()}
        return each | {"encoders": np.array(len(self.encoders)), "bit_weights": self.weights}

    @property
    def training_bits(self) -> np.ndarray:
        """(rows, bits): the training rows' codes, with any base bits and older bits first."""
        old = self._earlier.bits if self._earlier else self.supervision.base
        return np.hstack([old, self.code.training])

    @property
    def facts(self) -> CodeFacts:  # type: ignore[override]
        given = self.supervision
        weights = self.weights
        new = len(self.code.columns)
        a, b = (side @ weights for side in sides(*self.training_bits[given.triplets.T]))
        weighing = "equal weights"
        alike = weights.sum() ** 2 / (weights @ weights or 1)
        if len(set(weights)) > 1:
            weighing = f"weights like those of {alike:.1f} equal bits"
        size = f"Code: {given.base.shape[1]} base and {new} new bits, with {weighing}."
        if self._earlier:
            size = f"Code: {len(weights) - new} old and {new} new bits. The newer weigh more."
        right = (1 + np.sign(a - b).mean()) / 2
        return CodeFacts(size, f"{len(given.triplets):,}", given.known.sum(), right, given.held_out)

    def concluded(self, values: np.ndarray | None) -> Sampled:
        return self.run

    def hash(self, x: np.ndarray, base_codes: Any) -> np.ndarray:
        """The base bits of flat rows, and then each encoder's."""
        each = (new_bits(encoder, x) for encoder in self.encoders)
        return np.hstack([self._base(base_codes, len(x)), *each])

    def nearest(
        self,
        x: np.ndarray,
        k: int,
        base_codes: Any,
        database: Any,
        weighted: bool,
        average: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distances and positions of each flat row's nearest codes.

        With ``average``, distances are means over the draws of the agreeing chains.
        """
        weights = self.weights
        k = whole_number("k", k, 1)
        database = self._database(self.stored if database is None else database)
        if k > len(database):
            raise InputError(
                f"k is {k:,}, but there are only {len(database):,} codes. Ask for fewer."
            )
        bits = self.hash(x, base_codes)
        row_seeds = row_seeds_of(x)
        if average:
            costs = np.zeros((2, *bits.shape))
            for rows, share, drawn, chances in self._by_draw(x):
                on = np.hstack([bits[rows, : len(weights) - chances.shape[1]], chances])
                own = weights if self._earlier else drawn
                costs[:, rows] += share * np.stack([on, 1 - on]) * (own if weighted else 1)
            return neighbours.by_cost(costs[0], costs[1], database, k, row_seeds)
        if weighted and len(set(weights)) > 1:
            return neighbours.by_cost(bits * weights, ~bits * weights, database, k, row_seeds)
        counts, positions = neighbours.by_count(bits, database, k, row_seeds)
        return counts * weights.max(initial=0) if weighted else counts, positions

    def predictive(self, codes: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of a flat row with each code, over the draws."""
        noise_in = cast(SupervisedGaussianIBP, self.model).noise_in
        bits = as_bits("codes", codes)
        count = len(self.found.features)
        pixels = len(self.found.offset)
        if bits.shape[1] not in (count, len(self.weights)):
            raise InputError(
                f"codes has width {bits.shape[1]}. Give all {len(self.weights)} bits of hash, "
                f"or only its {count} new ones."
            )
        z = 1.0 * bits[:, bits.shape[1] - count :]
        mean = self.found.offset + z @ self.found.features
        variance = np.zeros((len(z), pixels))
        picks = spread(
            len(self.run.draws.numbers), PREDICTIVE_DRAWS, np.flatnonzero(self.found.agrees)
        )
        for pick in picks:
            sites = self.sites_at(self.code.columns, *pick)
            drawn = np.ravel(sites.get("offset", 0)) + z @ sites["features"].reshape(count, pixels)
            variance += (drawn - mean) ** 2 + noise_in(sites) ** 2
        return mean, np.sqrt(variance / len(picks))

    def _by_draw(self, x: np.ndarray) -> Iterator[tuple[slice, float, np.ndarray, np.ndarray]]:
        """For a batch of rows and a draw: its share, its bit weights, and each new bit's chance."""
        picks = spread(
            len(self.run.draws.numbers), AVERAGED_DRAWS, np.flatnonzero(self.found.agrees)
        )
        draws = [self.sites_at(self.code.columns, *pick) for pick in picks]
        encoders = [self.model.under(self.code.encoder, sites, self.found.codes) for sites in draws]
        for start in range(0, len(x), BATCH):
            rows = slice(start, start + BATCH)
            for sites, chances in zip(draws, self._chances(x[rows], encoders), strict=True):
                yield rows, 1 / len(picks), sites["bit_weights"], chances

    def _chances(
        self, x: np.ndarray, encoders: list[dict[str, np.ndarray]]
    ) -> Iterator[np.ndarray]:
        """Under each draw's encoder, the chance of each new bit of some flat rows."""
        return (1.0 * new_bits(encoder, x) for encoder in encoders)

    def _database(self, given: Any) -> np.ndarray:
        """One array of whole codes, from that or from a list of older and newer ones."""
        several = isinstance(given, list | tuple) and len(given) > 0 and np.ndim(given[0]) == 2
        parts = [as_bits("database", own) for own in (given if several else [given])]
        width = len(self.weights)
        base = self._earlier.base_width if self._earlier else self.supervision.base.shape[1]
        older = sorted({base, *(codes.shape[1] for codes in self.stored)} - {0, width})
        for own in parts:
            if own.shape[1] != width and not (several and own.shape[1] in older):
                had = f", and had {' or '.join(map(str, older))} before" * bool(older)
                raise InputError(
                    f"database has {own.shape[1]} bits a row, but this fit's codes have {width}"
                    f"{had}. Make it with this fit's hash, and unpack it if it is packed. Give "
                    "codes from before an update in a list, as in database=[older, newer]."
                )
        return (
            np.concatenate([*map(self._completed, parts)])
            if len(parts) > 1
            else self._completed(parts[0])
        )

    def _completed(self, codes: np.ndarray) -> np.ndarray:
        """Older codes, with the later bits of the nearest rows that were known in their day."""
        width = codes.shape[1]
        known = self.training_bits
        if width == known.shape[1]:
            return codes
        if self._earlier and (then := np.flatnonzero(self._earlier.widths <= width)).size:
            known = known[then]
        return np.c_[codes, neighbours.continued(codes, known, self.weights[:width])]

    def _base(self, base_codes: Any, n: int) -> np.ndarray:
        width = self._earlier.base_width if self._earlier else self.supervision.base.shape[1]
        if base_codes is None and width:
            raise InputError(
                f"This fit extends a code of width {width}, so it needs each row's {width} base "
                "bits. Give them as base_codes."
            )
        base = (
            np.zeros((n, 0), bool) if base_codes is None else as_bits("base_codes", base_codes, n)
        )
        if base.shape[1] != width:
            remedy = "Give exactly those bits, and unpack them if they are packed."
            raise InputError(
                f"base_codes has width {base.shape[1]}, but this fit extends a code of width "
                f"{width}. {remedy if width else 'Leave base_codes out.'}"
            )
        return base


class ProbitHashCode(HashCode):
    """The code of the probit model, which gives each bit a chance, and has no model of X."""

    def encode(self, data: RowData, amplitudes: bool = False) -> np.ndarray:
        """The mean over draws of Φ(x·g + Φ⁻¹(stick))."""
        means = np.zeros((len(data.values), len(self.found.features)))
        for rows, share, _, chances in self._by_draw(data.flat):
            means[rows] += share * chances
        return means

    def predictive(self, codes: Any) -> tuple[np.ndarray, np.ndarray]:
        raise InputError(f"predictive needs a fit of SupervisedGaussianIBP, not of {self.subject}.")

    def _chances(
        self, x: np.ndarray, encoders: list[dict[str, np.ndarray]]
    ) -> Iterator[np.ndarray]:
        lifted = lift(self.code.encoder, x.astype(np.float64))
        return (scipy.special.ndtr(lifted @ e["weights"] + e["bias"]) for e in encoders)
