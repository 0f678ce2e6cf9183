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
"""About how many posterior draws a bit's probability, or a distance, is averaged over."""

PREDICTIVE_DRAWS = 1024
"""About how many posterior draws give the spread of a row that is predicted from its code."""


class CodeFacts(NamedTuple):
    """What a summary or a report says of a hash code."""

    size: str
    """A sentence on how many bits there are, and how they are weighted."""
    triplets: str
    """How many triplets there are, as text."""
    rows: int
    """How many rows are in a triplet."""
    training: float
    """The share of the triplets that the training rows' codes order rightly."""
    held_out: float | None
    """The share of the triplets that the initial code got right, on rows that were left out."""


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
        """The encoders of the first fit and of each update, in order."""
        return *(self._earlier.encoders if self._earlier else ()), self.code.encoder

    @property
    def weights(self) -> np.ndarray:
        """The weight of each bit in a distance: any base bits, then older bits, then this fit's."""
        return np.r_[self._earlier.weights if self._earlier else [], self.code.weights]

    @property
    def stored(self) -> tuple[np.ndarray, ...]:
        """For the first fit and each update, the codes that it gave to its new rows."""
        if self._earlier is None:
            return (self.training_bits,)
        return *self._earlier.stored, self.training_bits[len(self._earlier.widths) :]

    @property
    def exported(self) -> dict[str, np.ndarray]:
        """The encoders' arrays by name, as ``save_encoder`` writes them.

        After an update, each name starts with its encoder's number.
        """
        if self._earlier is None:
            return self.code.encoder
        numbered = {
            f"{i}.{name}": array
            for i, encoder in enumerate(self.encoders)
            for name, array in encoder.items()
        }
        return numbered | {"encoders": np.array(len(self.encoders)), "bit_weights": self.weights}

    @property
    def training_bits(self) -> np.ndarray:
        """(rows, bits): the training rows' codes, with any base bits and older bits first."""
        old = self._earlier.bits if self._earlier else self.supervision.base
        return np.hstack([old, self.code.training])

    @property
    def facts(self) -> CodeFacts:  # type: ignore[override]
        """The code's size and weights, and how many of the triplets it orders rightly."""
        supervision = self.supervision
        weights = self.weights
        new = len(self.code.columns)
        with_neighbour, with_other = (
            side @ weights for side in sides(*self.training_bits[supervision.triplets.T])
        )
        weighing = "equal weights"
        effective_bits = weights.sum() ** 2 / (weights @ weights or 1)
        if len(set(weights)) > 1:
            weighing = f"weights like those of {effective_bits:.1f} equal bits"
        size = f"Code: {supervision.base.shape[1]} base and {new} new bits, with {weighing}."
        if self._earlier:
            size = f"Code: {len(weights) - new} old and {new} new bits, with {weighing}."
        right = (1 + np.sign(with_neighbour - with_other).mean()) / 2
        return CodeFacts(
            size,
            f"{len(supervision.triplets):,}",
            supervision.known.sum(),
            right,
            supervision.held_out,
        )

    def concluded(self, values: np.ndarray | None) -> Sampled:
        return self.run

    def hash(self, x: np.ndarray, base_codes: Any) -> np.ndarray:
        """Return the whole (rows, bits) codes of flat rows: any base bits, then each encoder's.

        ``base_codes`` holds the rows' base bits, or is None if the fit extends no code.
        """
        by_encoder = (new_bits(encoder, x) for encoder in self.encoders)
        return np.hstack([self._base(base_codes, len(x)), *by_encoder])

    def nearest(
        self,
        x: np.ndarray,
        k: int,
        base_codes: Any,
        database: Any,
        weighted: bool,
        average: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Hash the flat rows ``x``, and find the k nearest codes to each in a database.

        Args:
            x: the queries, as (rows, pixels).
            k: how many codes to find for each.
            base_codes: the queries' base bits, or None if the fit extends no code.
            database: the codes to search, a list of older and newer ones, or None for the training
                rows' codes.
            weighted: whether a differing bit costs its weight, and not 1.
            average: whether distances are means over the draws of the agreeing chains.

        Returns:
            The distances, and the codes' positions in the database, each as (rows, k).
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
                bit_weights = weights if self._earlier else drawn
                costs[:, rows] += share * np.stack([on, 1 - on]) * (bit_weights if weighted else 1)
            return neighbours.by_cost(costs[0], costs[1], database, k, row_seeds)
        if weighted and len(set(weights)) > 1:
            return neighbours.by_cost(bits * weights, ~bits * weights, database, k, row_seeds)
        counts, positions = neighbours.by_count(bits, database, k, row_seeds)
        return counts * weights.max(initial=0) if weighted else counts, positions

    def predictive(self, codes: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior predictive mean and standard deviation of a row with each code.

        Each is (codes, pixels). ``codes`` may have all the bits of ``hash``, or only the new ones.
        """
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
        """Yield the new bits' probabilities for the flat rows ``x``, by batch and posterior draw.

        Yields:
            The batch's slice of the rows, the draw's weight in an average, the draw's bit weights,
            and the (rows, new bits) probabilities.
        """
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
        """Yield the (rows, new bits) probabilities for flat rows, under each draw's encoder.

        Here an encoder decides each bit outright, so they are 0 or 1.
        """
        return (1.0 * new_bits(encoder, x) for encoder in encoders)

    def _database(self, database: Any) -> np.ndarray:
        """Check the codes that a user wants searched, and return them as one full-width array.

        ``database`` is an array of whole codes, or a list of arrays from before and after updates.
        Older, shorter codes have their later bits filled in.
        """
        several = (
            isinstance(database, list | tuple) and len(database) > 0 and np.ndim(database[0]) == 2
        )
        parts = [as_bits("database", part) for part in (database if several else [database])]
        width = len(self.weights)
        base = self._earlier.base_width if self._earlier else self.supervision.base.shape[1]
        older = sorted({base, *(codes.shape[1] for codes in self.stored)} - {0, width})
        for part in parts:
            if part.shape[1] != width and not (several and part.shape[1] in older):
                had = f", and had {' or '.join(map(str, older))} before" * bool(older)
                raise InputError(
                    f"database has {part.shape[1]} bits a row, but this fit's codes have {width}"
                    f"{had}. Make it with this fit's hash, and unpack it if it is packed. Give "
                    "codes from before an update in a list, as in database=[older, newer]."
                )
        return (
            np.concatenate([*map(self._completed, parts)])
            if len(parts) > 1
            else self._completed(parts[0])
        )

    def _completed(self, codes: np.ndarray) -> np.ndarray:
        """Extend codes from before an update to the full width, by guessing their later bits.

        Those come from the nearest training rows that were known when such codes were made.
        """
        width = codes.shape[1]
        known = self.training_bits
        if width == known.shape[1]:
            return codes
        if self._earlier and (then := np.flatnonzero(self._earlier.widths <= width)).size:
            known = known[then]
        return np.c_[codes, neighbours.continued(codes, known, self.weights[:width])]

    def _base(self, base_codes: Any, n: int) -> np.ndarray:
        """Check the user's base bits for n rows, and return them as (n, width) booleans.

        ``base_codes`` may be None only if the fit extends no code. The width is then 0.
        """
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
        """Return the probability of each new bit for each row, as (rows, bits).

        It is the mean over draws of Φ(x·g + Φ⁻¹(stick)). ``amplitudes`` is ignored.
        """
        means = np.zeros((len(data.values), len(self.found.features)))
        for rows, share, _, chances in self._by_draw(data.flat):
            means[rows] += share * chances
        return means

    def predictive(self, codes: Any) -> tuple[np.ndarray, np.ndarray]:
        """Refuse to predict rows from codes, as the probit model has no model of X."""
        raise InputError(f"predictive needs a fit of SupervisedGaussianIBP, not of {self.subject}.")

    def _chances(
        self, x: np.ndarray, encoders: list[dict[str, np.ndarray]]
    ) -> Iterator[np.ndarray]:
        """Yield the (rows, new bits) probit probabilities of flat rows under each encoder."""
        lifted = lift(self.code.encoder, x.astype(np.float64))
        return (
            scipy.special.ndtr(lifted @ encoder["weights"] + encoder["bias"])
            for encoder in encoders
        )
