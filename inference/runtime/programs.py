"""``compiled``: what stands in for ``jax.jit``. It makes a program once, and holds only a few."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import secrets
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

import jax
import numpy as np

from ibpzoo.inference.runtime import cache, compiler, cores, internals
from ibpzoo.inference.runtime.devices import across, enough_memory, sharded, spread
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.inference.runtime.garbage import no_collection

Function = Callable[..., Any]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", covariant=True)

MOST_HELD = 32
"""The most compiled programs that are held in memory at once.

Each takes up to some thousand memory maps, and Linux ends a process that wants over 65,530.
"""

SMALL = 2**16
"""A program is compiled as for small data if no argument has this many values."""

_SETTINGS = "jax_enable_x64", "jax_threefry_partitionable", "jax_default_device"
"""JAX's settings that change a program, and so are part of the key under which it is held."""
_NARROW = {bool: np.bool_, int: np.int32, float: np.float32}

_held: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_lock = threading.Lock()


class _Care(NamedTuple):
    """When a program is optimised though its data is small. ``compiled`` explains the fields."""

    repeated: bool
    fused_from: int


class Compiled(Protocol[Arguments, Result]):
    """A function that is compiled as it is first called. It takes the function's own arguments."""

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result: ...

    def tuned(self, *, repeated: bool = ..., threads: bool = ...) -> Callable[Arguments, Result]:
        """The compiled function with other settings for its calls.

        Args:
            repeated: whether it runs so often that it is optimised even for small data.
            threads: whether groups of chains may run on different cores.
        """


def compiled(
    *static: str, repeated: bool = False, by_chain: tuple[str, ...] = (), fused_from: int = SMALL
) -> Callable[[Callable[Arguments, Result]], Compiled[Arguments, Result]]:
    """Compile a function, for each value of its ``static`` arguments and each shape of the rest.

    It runs on all the devices that its ``problem`` is on. On the host, an array over rows has only
    this process's rows. A function, or a call, that is ``repeated`` thousands of times is optimised
    even for small data. If its result and the arguments ``by_chain`` have the chains first, groups
    of chains run on different cores. A call that vectorizes its chains must turn ``threads`` off:
    batched LAPACK calls wait on the pool that they run in, so two such programs can deadlock.
    It gets XLA's better fusion, which compiles slowly, if an argument has ``fused_from`` values,
    or if the rows of its ``problem`` say that they ``need_fusion``.
    """

    def decorate(function: Function) -> Any:
        signature = inspect.signature(function)
        inside = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(
            *arguments: Any, repeated: bool = repeated, threads: bool = True, **named: Any
        ) -> Any:
            refuse_if_forked()
            traced = signature.bind(*arguments, **named).arguments
            fixed = tuple((name, traced.pop(name)) for name in static)
            leaves, tree = jax.tree.flatten(traced)
            if sharded() or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                with precisely():
                    return inside(*arguments, **named)
            rows = traced["problem"].rows if "problem" in traced else None
            care = _Care(repeated, 0 if getattr(rows, "need_fusion", False) else fused_from)
            mesh = traced["problem"].data.mesh if "problem" in traced else None
            if by_chain and threads and mesh is None:
                groups = cores.groups_for(len(traced[by_chain[0]]), traced["problem"].data.padded)
                if groups > 1:
                    group_leaves = [
                        _leaves(group) for group in cores.divided(traced, by_chain, groups)
                    ]
                    with enough_memory():
                        program = _program(function, fixed, tree, group_leaves[0], None, care)
                        return cores.side_by_side(
                            lambda group_arguments: jax.block_until_ready(program(group_arguments)),
                            group_leaves,
                        )

            def run(leaves: list[Any]) -> Any:
                program = _program(function, fixed, tree, leaves, mesh, care)
                return jax.block_until_ready(program(leaves))

            leaves = _leaves(traced)
            with enough_memory():
                return (
                    run(leaves) if mesh is None else across(run, jax.tree.unflatten(tree, leaves))
                )

        call.tuned = lambda **settings: functools.partial(call, **settings)  # type: ignore[attr-defined]
        return call

    return decorate


def _leaves(arguments: dict[str, Any]) -> list[Any]:
    """Flatten a call's arguments to a list, with Python's scalars as NumPy's of at most 32 bits."""
    return [
        _NARROW[type(leaf)](leaf) if type(leaf) in _NARROW else leaf
        for leaf in jax.tree.leaves(arguments)
    ]


def precisely() -> contextlib.AbstractContextManager[Any]:
    """A context in which matrix products have the highest precision.

    An accelerator's default precision for them is too coarse for log odds.
    """
    return jax.default_matmul_precision("highest")


def _program(
    function: Function, fixed: Any, tree: Any, leaves: list[Any], mesh: Any, care: _Care
) -> Any:
    """The compiled program for a call, from memory if it is held there, and else loaded or made.

    Only the ``MOST_HELD`` most recently used are held. The program takes the list of leaves.

    Args:
        function: the function to compile.
        fixed: its static arguments, as (name, value) pairs.
        tree, leaves: its other arguments, as a flattened pytree.
        mesh: the devices that share the rows, or None for one.
        care: when it is optimised.
    """
    shapes = tuple((a.shape, jax.dtypes.canonicalize_dtype(a.dtype)) for a in leaves)
    size = max(leaf.size for leaf in leaves)
    settings = tuple(getattr(jax.config, name) for name in _SETTINGS)
    key = function, fixed, tree, shapes, settings, care.repeated or size >= SMALL
    with _lock:
        if key in _held:
            _held.move_to_end(key)
            return _held[key]
    with jax.core.eval_context():
        program = _make(function, fixed, tree, leaves, mesh, size, care, f"{shapes}{settings}")
    with _lock:
        _held[key] = program
        while len(_held) > MOST_HELD:
            _held.popitem(last=False)
            internals.forget_stages()
    return program


def _make(
    function: Function,
    fixed: Any,
    tree: Any,
    leaves: list[Any],
    mesh: Any,
    size: int,
    care: _Care,
    form: str,
) -> Any:
    """Load a function's compiled program from the cache on disk, or else compile and store it.

    Args:
        function: the function to compile.
        fixed: its static arguments, as (name, value) pairs.
        tree, leaves: its other arguments, as a flattened pytree.
        mesh: the devices that share the rows, or None for one.
        size: how many values its largest argument has.
        care: when it is optimised.
        form: the arguments' shapes and JAX's settings, as text for the program's name in the cache.
    """
    devices = list(jax.device_put(0).devices() if mesh is None else mesh.devices.flat)
    # Processes that compile together would wait without end for one that had loaded instead.
    alone = mesh is None or not mesh.is_multi_process

    def flat(leaves: list[Any]) -> Any:
        body = functools.partial(function, **dict(fixed))
        arguments = tree.unflatten(leaves)
        return body(**arguments) if mesh is None else spread(body, arguments)

    if not internals.can_keep_programs():
        with precisely():
            return jax.jit(flat).lower(leaves).compile(compiler.guard_options())

    # With a new name each time, nothing comes from JAX's own cache, which anyone may have written.
    token = secrets.token_hex(8) if alone else ""
    flat.__name__ = f"{function.__name__}_{token}"

    @functools.cache
    def lowered() -> Any:
        compiler.tick()
        with (
            precisely(),
            no_collection(),
            internals.without_source_locations(),
            internals.with_embedded_constants(),  # or the text would not tell two tables apart
        ):
            # Keeping every argument lets the text tell which of them a user's code reads.
            return jax.jit(flat, keep_unused=True).lower(leaves)

    try:
        skeleton = function, fixed, tree.unflatten(range(tree.num_leaves))
        described = cache.description(skeleton)
        users_code = False
    except cache.UsersCode:  # only tracing can tell what it does
        described = lowered().as_text().replace(token, "")
        users_code = True
    is_fused = size >= care.fused_from
    options = compiler.options_for(
        devices[0].platform, size < SMALL, care.repeated, users_code, is_fused
    )
    name = cache.name_for(f"{described}{form}{options}", devices)
    program = cache.load(name, devices) if alone else None
    if program is None:
        program = compiler.compile_lowered(lowered(), options)
        if alone:
            cache.store(name, program)
    return program
