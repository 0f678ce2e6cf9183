"""The command ``ibpzoo``: its errors and exit status. ``commands`` does the work."""

from __future__ import annotations

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Sequence

from ibpzoo.cli.arguments import argument_parser
from ibpzoo.system.errors import InputError
from ibpzoo.system.interrupts import whole_fits


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command ``ibpzoo`` with the arguments ``argv``, by default the process's own.

    It returns the exit status. A user's mistake gives one message and the status 2.
    """
    options = argument_parser().parse_args(argv)
    status = _run(options)
    if status and _exit_would_wait(options):
        sys.stdout.flush()
        os._exit(status)
    return status


def _exit_would_wait(options: argparse.Namespace) -> bool:
    """Whether an ordinary exit would hang, so that the process must end at once instead.

    It would wait for XLA to finish a program, or for other processes, which are waiting for this
    one.
    """
    jax, compiler = (sys.modules.get(name) for name in ("jax", "ibpzoo.inference.runtime.compiler"))
    joined = getattr(options, "shard", None) and jax and jax.distributed.is_initialized()
    return bool(joined or (compiler and compiler.is_busy()))


def _run(options: argparse.Namespace) -> int:
    """Run the subcommand that ``options`` names, and turn expected errors into one message.

    It returns the exit status: 0 for success, 2 for an error, and 130 for Ctrl-C.
    """
    # Arrow's own allocator reserves a gigabyte, which counts against a limit on address space.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(100_000)  # imports and tracing make millions of objects, and little garbage
    try:
        from ibpzoo.cli import commands  # only now, so that --help need not wait for JAX

        with whole_fits():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            getattr(commands, options.command)(options)
    except (ValueError, OSError, FloatingPointError) as error:
        if options.traceback:
            raise
        _say(f"ibpzoo: {error}")
        if isinstance(error, ValueError) and not isinstance(error, InputError):
            _say("That may be a fault in ibpzoo. Add --traceback to see where it arose.")
        return 2
    except MemoryError as error:
        usual = "there is not enough memory. Give fewer rows, chains or features."
        _say(f"ibpzoo: {error if type(error) is MemoryError and error.args else usual}")
        return 2
    except KeyboardInterrupt:
        _say("ibpzoo: interrupted.")
        return 130
    return 0


def _say(message: str) -> None:
    """Print a message to standard error."""
    print(message, file=sys.stderr)
