"""Child processes that can import the tests, and that share their cache of programs."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

_PRELUDE = "from tests import program_cache\nprogram_cache.install()\n"


def python(code, *arguments, folder=None, **variables):
    """The keyword arguments for ``subprocess`` that run some code, with more in its environment."""
    return {
        "args": [sys.executable, "-c", _PRELUDE + code, *map(str, arguments)],
        "cwd": folder,
        "env": os.environ | {"PYTHONPATH": str(ROOT)} | variables,
        "text": True,
    }


def run_python(code, *arguments, status=0, **more):
    """Run some code to its end, check its exit status, and return the finished process."""
    done = subprocess.run(**python(code, *arguments, **more), capture_output=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done
