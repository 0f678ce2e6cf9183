"""Rows on many devices: sums across them, and the running of a kernel on all of them.

Each device runs the same kernel on its own rows. All else is the same on every device, as each
works it out from the same sums and the same key.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from ibpzoo.inference.numerics.axes import axes_named
from ibpzoo.inference.numerics.randomness import fold_in
from ibpzoo.inference.numerics.splitmix import Key

T = TypeVar("T")
Function = Callable[..., Any]

AXIS = "ibpzoo_rows"
"""The name of the mesh's axis along which the devices share the rows."""


def sharded() -> bool:
    """Whether what is being traced runs on one of several devices."""
    return AXIS in jax.sharding.get_abstract_mesh().manual_axes


def sum_over_devices(partial: T) -> T:
    """Turn sums over each device's rows into sums over all rows."""
    return lax.psum(partial, AXIS) if sharded() else partial


def device() -> Array | int:
    """While tracing: this device's number among those that share the rows, or 0 if it is alone."""
    return lax.axis_index(AXIS) if sharded() else 0


def own_key(key: Key) -> Key:
    """A key for draws about this device's rows, derived from one that all the devices share."""
    return fold_in(key, device()) if sharded() else key


def from_owner(mine: Array | bool, values: Array) -> Array:
    """Give every device the ``values`` of the one device on which ``mine`` is true.

    They are 0 if it is true on none. With one device, they are returned as they are.
    """
    if not sharded():
        return values
    wide = jnp.promote_types(values.dtype, jnp.int32) if values.itemsize < 4 else values.dtype
    return sum_over_devices(jnp.where(mine, values.astype(wide), 0)).astype(values.dtype)


def all_rows(values: Array) -> Array:
    """Join every device's ``values`` along the last axis, which is over rows."""
    return lax.all_gather(values, AXIS, axis=values.ndim - 1, tiled=True) if sharded() else values


def gathered(mesh: Mesh | None, values: Any) -> np.ndarray:
    """On the host: every process's ``values``, stacked along a new first axis.

    With no mesh, or with one process, that axis has length 1.
    """
    values = np.asarray(values)
    if mesh is None or not mesh.is_multi_process:
        return values[None]
    raw = np.frombuffer(values.tobytes(), np.uint8)  # as numbers, JAX would round them to 32 bits
    all_bytes = _together(lambda: multihost_utils.process_allgather(raw))
    return np.frombuffer(all_bytes.tobytes(), values.dtype).reshape(len(all_bytes), *values.shape)


def gathered_json(mesh: Mesh | None, value: Any) -> list[Any]:
    """On the host: every process's ``value``, which may differ in size, as JSON gives it back."""
    text = json.dumps(value).encode()
    text = text.ljust(gathered(mesh, len(text)).max())
    return [json.loads(raw.tobytes()) for raw in gathered(mesh, np.frombuffer(text, "u1"))]


def spread(body: Function, given: dict[str, Any]) -> Any:
    """While tracing: call ``body(**given)`` on every device, each with its own rows.

    ``given`` has the arguments by name, and its ``problem`` says which devices there are. Arrays
    over rows are split among them, in the arguments and in the result.
    """
    problem = given["problem"]
    layouts = []

    def on_one(arguments: dict[str, Any]) -> dict[str, list[Array]]:
        result = body(**arguments)
        leaves, tree = jax.tree.flatten(result)
        ranks = [len(spec) for spec in jax.tree.leaves(_specs(problem, result))]
        layouts.append((tree, ranks))
        # Sorted by where their rows are, they can be given specs before they are known.
        pairs = list(zip(leaves, ranks, strict=True))
        return {str(n): [a for a, rank in pairs if rank == n] for n in range(6)}

    groups = jax.shard_map(
        on_one,
        mesh=problem.data.mesh,
        in_specs=(_specs(problem, given),),
        out_specs={str(n): _rows_at(n) for n in range(6)},
        check_vma=False,
    )(given)
    tree, ranks = layouts[-1]
    return jax.tree.unflatten(tree, [groups[str(rank)].pop(0) for rank in ranks])


def across(run: Callable[[list[Any]], Any], given: dict[str, Any]) -> Any:
    """On the host: run a program whose rows are spread over devices, and perhaps over processes.

    ``given`` has this process's part of the arguments, by name. ``run`` takes the leaves of the
    whole arguments. Returns this process's part of the result.
    """
    problem = given["problem"]
    mesh = given["problem"].data.mesh
    given = jax.tree.map(lambda a: a if isinstance(a, Array) else np.asarray(a), given)
    whole = multihost_utils.host_local_array_to_global_array(given, mesh, _specs(problem, given))
    result = _together(lambda: run(jax.tree.leaves(whole)))
    return multihost_utils.global_array_to_host_local_array(result, mesh, _specs(problem, result))


@contextlib.contextmanager
def enough_memory() -> Iterator[None]:
    """Turn a device's report that it has run out into a ``MemoryError`` that says what to do."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(words in str(error) for words in ("RESOURCE_EXHAUSTED", "Out of memory")):
            raise
        raise MemoryError(
            f"The {jax.default_backend().upper()} ran out of memory. Use fewer rows or chains, or "
            "a smaller max_features. If other programs hold some of it, stop them. With several "
            "devices, shard spreads the rows over them."
        ) from None


def _rows_at(rank: int) -> PartitionSpec:
    """The spec that splits axis ``rank`` - 1 among the devices, or no axis if ``rank`` is 0."""
    return PartitionSpec(*[None] * (rank - 1), AXIS) if rank else PartitionSpec()


def _specs(problem: Any, tree: Any) -> Any:
    """A ``PartitionSpec`` for each array in ``tree``, which says how the devices share it.

    An array is split along its axis over rows, if its owner declares one. Otherwise every device
    has all of it.
    """
    axes = _row_axes(problem, tree)

    def is_owner(node: Any) -> bool:
        return node is not tree and bool(_row_axes(problem, node))

    def spec(path: tuple[Any, ...], node: Any) -> Any:
        if is_owner(node):
            return _specs(problem, node)
        axis = axes.get(path[0].name) if axes else None
        return _rows_at(0 if axis is None else axis % node.ndim + 1)

    return jax.tree.map_with_path(spec, tree, is_leaf=is_owner)


def _row_axes(problem: Any, node: Any) -> dict[str, int]:
    """Map each of a value's fields that has an axis over rows to that axis.

    The answer comes from the value's method ``row_axes``, or else from its annotations.
    """
    if hasattr(node, "row_axes"):
        return node.row_axes(problem)
    kind: type = type(node)
    return axes_named(kind, *problem.row_axis_names) if hasattr(kind, "_fields") else {}


def _together(work: Callable[[], T]) -> T:
    """Run ``work``, which all of a fit's processes do together, and wait for its result.

    A failure to reach another process becomes a ``ConnectionError`` that says what to do.
    """
    try:
        return jax.block_until_ready(work())
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(word in str(error).lower() for word in ("gloo", "nccl", "unavailable")):
            raise
        raise ConnectionError(
            "Another process of this fit has stopped, or cannot be reached. Start them all again: "
            "with a checkpoint, they carry on from it."
        ) from error
