"""The temperature of a stored fit with lists, which it keeps as it carries on. New fits have 1."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.problem import Part, Problem
from ibpzoo.inference.interfaces.state import State


class Temperature(NamedTuple):
    """What a chain's log-likelihood is divided by. Nothing changes it."""

    temperature: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tempering(Part):
    """The part that owns the ``Temperature``. A chain starts at ``first``."""

    first: np.float32

    def initial(self, problem: Problem, size: int) -> tuple[Temperature]:
        return (Temperature(jnp.float32(self.first)),)

    def completed(self, data: Data, state: State) -> Data:
        return dataclasses.replace(data, temperature=temperature_of(state))


def temperature_of(state: State) -> Array:
    """What this state's log-likelihood is divided by."""
    return state.of(Temperature).temperature
