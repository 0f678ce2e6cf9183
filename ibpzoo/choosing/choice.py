"""What is asked of the choice, and what it gives."""

from __future__ import annotations

from typing import NamedTuple

from ibpzoo.models.ibp import IBP
from ibpzoo.models.model import Model


class Unchosen(NamedTuple):
    """Stands for the model in a call to ``fit`` that leaves it to the data.

    Attributes:
        max_features: a truncation to give whichever model is chosen.
        rows_are_items: whether X's rows must be independent items, and never a recording's samples.
    """

    max_features: int | None = None
    rows_are_items: bool = False

    def least(self, is_supervised: bool) -> Model:
        """The model that needs least of the machine, among those that could be chosen."""
        if is_supervised:
            from ibpzoo.models.supervised_probit import SupervisedProbitIBP  # few fits need it

            return SupervisedProbitIBP(max_features=self.max_features)
        return IBP(max_features=self.max_features)


class Choice(NamedTuple):
    """A model as a user would write it, and why it suits the data, as one sentence."""

    model: Model
    reason: str
