"""The fixed priors of the hyperparameters of ``Counts``, which the model and the kernels share."""

from __future__ import annotations

import math

from ibpzoo.inference.counts.amplitudes import Normal

MEDIAN_SD = 1.25
"""The standard deviation of a feature's log median amplitude, about the log of ``Counts.scale``.

A wider one would fill the draws with features too faint to show, which no data could rule out.
"""

SPREADS = 0.5, 2.0
"""The limits of the log-uniform prior on the standard deviation of a feature's log amplitudes.

Below them, a blend of other features would pass for a baseline that every row has equally. Above
them, a row could have a feature too faintly to show, and Z would mean little.
"""

CONTRASTS = 0.4, 5.0
"""The limits of the log-uniform prior on a feature's contrast.

That is the standard deviation of its log values: about 1 if it is flat, and 3 if it is a few peaks.
"""

LOG_SIZE_SPREAD = Normal(math.log(0.5), 1.0)
"""The prior of the log of the standard deviation of the rows' log sizes."""
