"""XLA's work on one program: its options, and a thread of its own so that Ctrl-C is heard."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import gc
import io
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax
import jaxlib

from ibpzoo.inference.runtime.internals import add_default_option, without_jax_cache

LAST_FAULTY = (0, 10, 2)
"""The last jaxlib that is known to get some large sums wrong on a CPU."""

GUARD = "xla_cpu_experimental_ynn_fusion_type"
"""The option that turns off the fusions at fault."""

while_waiting: contextvars.ContextVar[Callable[[], Any]] = contextvars.ContextVar("while_waiting")
"""What to call now and then while a program is being made."""

_running: set[threading.Thread] = set()


def miscompiles() -> bool:
    """Whether this is a CPU with a jaxlib that is known to get some large sums wrong.

    That matters for a sum that has not been checked, as a user's has not.
    """
    version = tuple(int(part) for part in jaxlib.__version__.split(".")[:3] if part.isdecimal())
    return jax.default_backend() == "cpu" and version <= LAST_FAULTY


def guard_other_programs() -> None:
    """Turn the faulty fusions off in whatever else this process compiles for a CPU from now on.

    NumPyro compiles the programs that hold a user's code under ``Kernel``, and takes no options.
    Our own programs keep theirs, so that a seed's draws do not depend on what ran before.
    """
    if miscompiles():
        add_default_option(GUARD, "", lambda: threading.current_thread() not in _running)


def options_for(
    platform: str, small: bool, repeated: bool, users_code: bool, fused: bool = False
) -> dict[str, Any]:
    """XLA's options for compiling one program. There are none except on a CPU.

    There, LLVM's first level compiles in half the time of its default, and runs as fast. Level 0
    halves that again and runs up to four times slower, which suits small work that is not repeated.
    Small work also loses more than it gains by being split among threads.

    Args:
        platform: the device's platform, such as "cpu".
        small: whether all the program's arguments are small.
        repeated: whether it runs so often that it is worth optimising even so.
        users_code: whether it holds a user's code, for which any faulty fusions are turned off.
        fused: whether it keeps XLA's fusion emitters even if it is small.
    """
    if platform != "cpu":
        return {}
    options: dict[str, Any] = {
        "xla_backend_optimization_level": int(repeated or not small),
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_prefer_vector_width": 512,  # it is narrowed to what the CPU has
    }
    if small:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if small and not fused:
        options["xla_cpu_use_fusion_emitters"] = False  # quicker to compile, but slow to scatter
    return options | (guard_options() if users_code else {})


def guard_options() -> dict[str, Any]:
    """XLA's options that turn off the fusions that get large sums wrong, if this JAX has them."""
    return {GUARD: ""} if miscompiles() else {}


def tick() -> None:
    """Call the ``while_waiting`` callback, if one is set, to show that compiling goes on."""
    while_waiting.get(lambda: None)()


def compile_lowered(lowered: Any, options: dict[str, Any]) -> Any:
    """Compile a lowered program with these XLA options, and return the executable.

    The work is done in another thread. XLA cannot be stopped, so Ctrl-C leaves it to finish by
    itself.
    """
    job: Future[Any] = Future()

    def work() -> None:
        _running.add(thread)
        try:
            job.set_result(_compile(lowered, options))
        except BaseException as error:
            job.set_exception(error)
        finally:
            _running.discard(thread)

    thread = threading.Thread(target=work, name="ibpzoo-compiler", daemon=True)
    thread.start()
    while not wait([job], 0.25).done:
        tick()
    tick()
    return job.result()


def is_busy() -> bool:
    """Whether XLA is still at work, so that a usual exit would have to wait for it."""
    return bool(_running)


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    """Compile a lowered program outside JAX's cache, dropping any option that XLA refuses."""
    try:
        with without_jax_cache():
            return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        known = {name: value for name, value in options.items() if f"'{name}'" not in str(error)}
        if known == options:
            raise
    return _compile(lowered, known)  # each version of XLA drops some options


class _Exit:
    """An object that, as Python exits, waits for any thread that is still compiling.

    Python's teardown would crash a thread that is still in XLA, so it must not be reached. After
    Ctrl-C the object does not wait: it flushes open files and ends the process.
    """

    def __del__(self) -> None:
        if _running and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            for file in gc.get_objects():
                with contextlib.suppress(OSError, ValueError):
                    if issubclass(type(file), io.TextIOWrapper | io.BufferedWriter):
                        file.flush()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)  # as Python would, after the teardown
        for thread in list(_running):
            thread.join()


# Python lets go of this argument when every function that was registered has run.
atexit.register(id, _Exit())
