"""Runs the Makefile's installing targets on the binaries under test."""

import os
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT

ENV = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {' and '.join(missing)}")


def run(*command, env=None, **options):
    """Returns what a command that must succeed printed."""
    done = subprocess.run(
        command, env={**ENV, **(env or {})}, capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make(*arguments):
    require("make")
    return run("make", "-C", ROOT, "PREBUILT=1", f"BUILD={BUILD}", *arguments)
