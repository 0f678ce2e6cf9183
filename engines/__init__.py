"""The engines: for each family of models, what ties its kernels in ``inference`` to the host.

The host imports only ``engine_for``. It knows an engine by ``sampler.engine.Engine``.
"""

from __future__ import annotations

from ibpzoo.engines.binary import BinaryEngine
from ibpzoo.engines.correlated import CorrelatedEngine
from ibpzoo.engines.counts import CountEngine
from ibpzoo.engines.dense import DenseEngine
from ibpzoo.engines.gaussian_code import GaussianCodeEngine
from ibpzoo.engines.graded import GradedEngine
from ibpzoo.engines.latent import LatentEngine
from ibpzoo.engines.moving import MovingEngine
from ibpzoo.engines.occlusion import OcclusionEngine
from ibpzoo.engines.occurrences import OccurrenceEngine
from ibpzoo.engines.probit_code import ProbitCodeEngine
from ibpzoo.engines.recordings import RecordingEngine
from ibpzoo.models.combinations import engine_name
from ibpzoo.models.model import Model
from ibpzoo.sampler.engine import Engine

_BY_NAME: dict[str, type[Engine]] = {
    "binary": BinaryEngine,
    "latent": LatentEngine,
    "graded": GradedEngine,
    "correlated": CorrelatedEngine,
    "dense": DenseEngine,
    "counts": CountEngine,
    "moving": MovingEngine,
    "occurrences": OccurrenceEngine,
    "recordings": RecordingEngine,
    "occlusion": OcclusionEngine,
    "gaussian code": GaussianCodeEngine,
    "probit code": ProbitCodeEngine,
}


def engine_for(model: Model) -> Engine:
    """The engine that samples this model, by the table in ``models.combinations``."""
    return _BY_NAME[engine_name(model)](model)
