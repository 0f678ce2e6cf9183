"""A cache of compiled programs that outlives edits to the source.

The library names a program by a hash of its source files, so after any edit it compiles everything
again. The tests keep each program under a hash of its lowered text, so that an edit recompiles only
the programs that it changes. Lowering takes time too, so a small link file leads to the program
from the library's own name for it. In that name the source's syntax trees stand in for its bytes,
so a new comment or docstring breaks no link.
"""

import ast
import collections
import contextlib
import hashlib
import os
import re
import weakref
from pathlib import Path
from unittest import mock

import jax

from ibpzoo.inference.runtime import cache, compiler, programs

DEFAULT_FOLDER = Path(__file__).parents[1] / ".test_cache"

DIGEST_VARIABLE = "IBPZOO_TEST_CODE_DIGEST"
"""Hands the digest to child processes, which then need not parse the source."""

# Not unrolling loops takes a third off the time to compile, and adds little to that of a short run.
# The other flags give what NumPyro and the tests compile the options of the library's own programs.
XLA_FLAGS = [
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling",
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
]
if jax.__version_info__ < (0, 11):  # XLA ends a process that gives it a flag that it has dropped
    XLA_FLAGS.append("--xla_cpu_use_fusion_emitters=false")
    XLA_FLAGS.append("--xla_cpu_parallel_codegen_split_count=1")  # a worker has only one core

_load, _store, _compile_lowered = cache.load, cache.store, compiler.compile_lowered

_text_names = weakref.WeakKeyDictionary()
"""For each program in this process, the name under which its file is kept."""

_traced_backend = jax.make_user_context("cpu")
"""Part of the key of JAX's own caches, so that a trace for a CPU is not reused for a GPU."""


def install():
    """Make this process keep its programs, and JAX's, in the tests' cache."""
    os.environ.setdefault("XLA_FLAGS", " ".join(XLA_FLAGS))
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(DEFAULT_FOLDER))
    os.environ.pop(cache.FOLDER_VARIABLE, None)
    Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # lowering is quicker without them
    if DIGEST_VARIABLE not in os.environ:
        files = [file for package in cache._TRACED for file in sorted(package.rglob("*.py"))]
        os.environ[DIGEST_VARIABLE] = code_digest(file.read_bytes() for file in files)
    cache._SOURCE = os.environ[DIGEST_VARIABLE]
    cache.load = _load_by_link
    cache.store = _store_link
    compiler.compile_lowered = _compile_unless_kept


def code_digest(sources):
    """A hash of what some Python sources do, which no comment, docstring or layout changes."""
    digest = hashlib.sha256()
    for source in sources:
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = [statement for statement in node.body if not _is_docstring(statement)]
        digest.update(ast.dump(tree).encode())
    return digest.hexdigest()


@contextlib.contextmanager
def uninstalled():
    """Use the library's own cache, in a process that holds no program yet."""
    with (
        _holding_nothing(),
        mock.patch.multiple(cache, load=_load, store=_store),
        mock.patch.object(compiler, "compile_lowered", _compile_lowered),
    ):
        yield


@contextlib.contextmanager
def without_links():
    """Lower every program afresh, and find it by its text alone."""
    with (
        _holding_nothing(),
        mock.patch.multiple(cache, load=lambda *_: None, store=lambda *_: None),
    ):
        yield


@contextlib.contextmanager
def as_on_a_gpu():
    """Make the library take a GPU's branches: it vectorizes its chains, over larger tiles."""
    with (
        _holding_nothing(),
        _traced_backend("gpu"),
        mock.patch.object(cache, "_SOURCE", f"{cache._SOURCE} on a GPU"),
        mock.patch.dict(os.environ, IBPZOO_MEMORY="100"),  # the estimate is for whole large tiles
        mock.patch.object(jax, "default_backend", return_value="gpu"),
    ):
        yield


@contextlib.contextmanager
def unoptimised():
    """Halve the time to compile small programs, which then run up to four times slower."""

    def options_for(platform, small, repeated, *others, usual=compiler.options_for):
        return usual(platform, small, False, *others)

    with _holding_nothing(), mock.patch.object(compiler, "options_for", options_for):
        yield


@contextlib.contextmanager
def with_fusion_emitters():
    """Keep XLA's fusion emitters where the library does: slower to compile, but quicker to run."""

    def options_for(*arguments, usual=compiler.options_for):
        return {"xla_cpu_use_fusion_emitters": True} | usual(*arguments)

    with _holding_nothing(), mock.patch.object(compiler, "options_for", options_for):
        yield


def _holding_nothing():
    return mock.patch.object(programs, "_held", collections.OrderedDict())


def _compile_unless_kept(lowered, options):
    text = re.sub(r"module @\w+", "module", lowered.as_text(), count=1)  # its name is random
    if "mhlo.num_partitions = 1 " not in text:  # a sharded program is kept as the library keeps it
        return _compile_lowered(lowered, options)
    devices = list(jax.device_put(0).devices())
    outputs = _description_of(lowered.out_tree)
    with mock.patch.object(cache, "_SOURCE", ""):
        name = cache.name_for(f"{text}{lowered.in_tree}{outputs}{options}", devices)
    program = _load(name, devices)
    if program is None:
        program = _compile_lowered(lowered, options)
        _store(name, program)
    _text_names[program] = name
    return program


def _description_of(tree):
    """A pytree's structure, with the module of each class: a kept program imports them by name."""
    if (node := tree.node_data()) is None:
        return "*"
    children = ", ".join(map(_description_of, tree.children()))
    return f"{node[0].__module__}.{node[0].__qualname__}{node[1]}({children})"


def _load_by_link(name, devices):
    link = _link_for(name)
    return _load(link.read_text() if link.exists() else name, devices)


def _store_link(name, program):
    if program in _text_names:
        _link_for(name).write_text(_text_names[program])
    else:
        _store(name, program)


def _link_for(name):
    return Path(os.environ["JAX_COMPILATION_CACHE_DIR"], f"{name}.link")


def _is_docstring(statement):
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
