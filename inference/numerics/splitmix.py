"""SplitMix64 (Steele, Lea and Flood, 2014), as one JAX primitive.

XLA copies a generator's code into every loop that uses a draw. Threefry and Philox have hundreds of
operations, and would be most of each program. This one has a dozen. It is a primitive so that it
can work in 64 bits without JAX's global switch, and costs nothing to trace.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import batching, mlir

GAMMA = 0x9E3779B97F4A7C15
"""What SplitMix64 adds to its state for each output."""
ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
"""The right shift and the multiplier of each round that mixes the state into an output."""
LAST_SHIFT = 31
"""The right shift of the last mixing step, which has no multiplier."""


class Key(NamedTuple):
    """A generator's 64-bit state, or an array of them, in halves."""

    high: Array
    low: Array


def output(key: Key, index: Array | np.ndarray | int) -> Key:
    """SplitMix64's output number ``index`` from the state ``key``, as two 32-bit halves.

    Outputs count from 0. The key and the index are broadcast together.
    """
    operands = [a if hasattr(a, "astype") else np.uint32(a) for a in (*key, index)]
    return Key(*_output.bind(*(a.astype(np.uint32) for a in operands)))


def _shape(*operands: Any) -> tuple[int, ...]:
    """The shape to which the operands broadcast together."""
    return np.broadcast_shapes(*(a.shape for a in operands))


def _lower(context: Any, high: Any, low: Any, index: Any) -> list[Any]:
    """Lower the SplitMix64 primitive to StableHLO, in 64-bit arithmetic.

    ``high`` and ``low`` are the halves of the generator's state, and ``index`` is the output's
    number. Returns the output's high and low 32 bits.
    """
    shape = context.avals_out[0].shape

    def tensor(bits: int, shape: tuple[int, ...]) -> Any:
        return ir.RankedTensorType.get(shape, ir.IntegerType.get_unsigned(bits))

    def wide(value: Any) -> Any:
        value_shape = tuple(value.type.shape)
        axes = ir.DenseI64ArrayAttr.get(list(range(len(shape) - len(value_shape), len(shape))))
        value = stablehlo.convert(tensor(64, value_shape), value)
        return stablehlo.broadcast_in_dim(tensor(64, shape), value, axes)

    def number(value: int) -> Any:
        constant: Any = np.array(value, np.uint64)
        return wide(stablehlo.constant(ir.DenseElementsAttr.get(constant)))

    def folded(z: Any, shift: int) -> Any:
        return stablehlo.xor(z, stablehlo.shift_right_logical(z, number(shift)))

    z = stablehlo.or_(stablehlo.shift_left(wide(high), number(32)), wide(low))
    z = stablehlo.add(
        stablehlo.add(z, number(GAMMA)), stablehlo.multiply(wide(index), number(GAMMA))
    )
    for shift, factor in ROUNDS:
        z = stablehlo.multiply(folded(z, shift), number(factor))
    z = folded(z, LAST_SHIFT)
    halves = stablehlo.shift_right_logical(z, number(32)), z
    return [stablehlo.convert(tensor(32, shape), half) for half in halves]


def _batch(operands: Any, axes: Any) -> tuple[Any, tuple[int, int]]:
    """The ``vmap`` rule of the SplitMix64 primitive.

    ``axes`` has each operand's batch axis, or None. Returns the output's two halves, and their
    batch axes, which come first.
    """
    rank = max(a.ndim - (axis is not None) for a, axis in zip(operands, axes, strict=True))

    def leading(a: Array, axis: int) -> Array:
        return jnp.expand_dims(jnp.moveaxis(a, axis, 0), range(1, rank + 2 - a.ndim))

    pairs = zip(operands, axes, strict=True)
    return _output.bind(*(a if axis is None else leading(a, axis) for a, axis in pairs)), (0, 0)


_output = Primitive("splitmix64")
_output.multiple_results = True
_output.def_impl(jax.jit(_output.bind))
_output.def_abstract_eval(lambda *given: [jax.core.ShapedArray(_shape(*given), np.uint32)] * 2)
mlir.register_lowering(_output, _lower)
batching.primitive_batchers[_output] = _batch
