"""Every use of JAX's private modules. Each does something for which JAX has no public name.

A new JAX that moves one of them breaks only what needs it, and a plain fit needs none.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

_SETTINGS = (
    "traceback_in_locations_limit",
    "persistent_cache_min_compile_time_secs",
    "embedded_constants_max_bytes",
)


def _private(path: str) -> Any:
    """Look up a private name of JAX's, by its path below ``jax._src``, such as "config.x".

    It is looked up only when it is needed.
    """
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"jax._src.{module}"), name)


@functools.cache
def can_keep_programs() -> bool:
    """Whether this JAX has all that our cache of programs needs. If not, ``jax.jit`` serves."""
    try:
        for setting in _SETTINGS:
            _private(f"config.{setting}")
        return callable(_private("lib.lapack")._lapack.initialize)
    except (ImportError, AttributeError):
        return False


def without_source_locations() -> contextlib.AbstractContextManager[Any]:
    """Trace in this thread without recording Python's stack, which is slow to record."""
    return _private("config.traceback_in_locations_limit")(0)


def without_jax_cache() -> contextlib.AbstractContextManager[Any]:
    """Compile in this thread without JAX storing a second copy of the program."""
    return _private("config.persistent_cache_min_compile_time_secs")(math.inf)


def with_embedded_constants() -> contextlib.AbstractContextManager[Any]:
    """Lower in this thread with every constant in the program's text. JAX 0.12 omits large ones."""
    return _private("config.embedded_constants_max_bytes")(2**62)


def add_default_option(name: str, value: Any, applies: Callable[[], bool]) -> None:
    """Give XLA an option for each later CPU program that does not set it, while ``applies()``."""
    compiler: Any = importlib.import_module("jax._src.compiler")
    usual = compiler.get_compile_options
    if getattr(usual, "added_option", None) == name:
        return

    def get_compile_options(*args: Any, **kwargs: Any) -> Any:
        if getattr(kwargs.get("backend"), "platform", "cpu") == "cpu" and applies():
            overrides = kwargs.get("env_options_overrides") or {}
            kwargs["env_options_overrides"] = {name: value, **overrides}
        return usual(*args, **kwargs)

    get_compile_options.added_option = name  # type: ignore[attr-defined]
    compiler.get_compile_options = get_compile_options


def forget_stages() -> None:
    """Clear JAX's own caches of lowered and compiled programs, if it has them.

    JAX 0.12 keeps what it has lowered and compiled, even when the function is gone.
    """
    for name in "_cached_compilation", "_cached_lowering_to_hlo":
        with contextlib.suppress(ImportError, AttributeError):
            _private(f"interpreters.pxla.{name}").cache_clear()


def start_lapack() -> None:
    """Initialise JAX's LAPACK bindings, so that a program loaded from disk can call them.

    JAX sets up LAPACK as it lowers a call to it. Loaded code would find null pointers.
    """
    _private("lib.lapack")._lapack.initialize()


def has_started() -> bool:
    """Whether JAX has made its threads. Asking JAX for its devices would make them."""
    with contextlib.suppress(ImportError, AttributeError):
        return bool(_private("xla_bridge._backends"))
    return False


def coordinator() -> Any:
    """The store of keys and values that the processes of a fit share."""
    return _private("distributed.global_state").client


def has_cuda() -> bool:
    """Whether JAX has a CUDA plugin. Asking JAX for its devices would take them."""
    _private("xla_bridge._discover_and_register_pjrt_plugins")()
    return "cuda" in _private("xla_bridge._backend_factories")


def talk_at(host: str) -> None:
    """Make a fit's CPU processes exchange sums at the address ``host``.

    They would otherwise use the address of the machine's name.
    """

    def client() -> Any:
        collectives = _private("lib._jax").make_gloo_tcp_collectives(coordinator(), host)
        return _private("xla_bridge.make_cpu_client")(collectives)

    _private("xla_bridge.register_backend_factory")("cpu", client, priority=0, fail_quietly=False)
