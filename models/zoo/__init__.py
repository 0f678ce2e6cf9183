"""Members of the zoo that are only NumPyro programs, and have no kernel of their own."""

from collections.abc import Callable

from ibpzoo.models.zoo.dependent import dependent_ibp
from ibpzoo.models.zoo.pitman_yor import pitman_yor_ibp
from ibpzoo.models.zoo.relational import relational_ibp

_PROGRAMS: tuple[Callable[..., None], ...] = dependent_ibp, pitman_yor_ibp, relational_ibp

MEMBERS = {f"ibpzoo.{program.__name__}": program for program in _PROGRAMS}
"""Each by the name that its saved fits have, so that they open with no code from the user."""
