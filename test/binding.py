"""How a Python process loads the package that `make python` built."""

import os
import subprocess
import sys

from harness import BUILD, sanitizers

PACKAGE = BUILD / "python"
SANITIZED = "address" in sanitizers()


def python(*arguments, daemon=None, **options):
    """Runs an interpreter that can import kjit, and returns what it printed."""
    env = {**os.environ, "PYTHONPATH": str(PACKAGE)}
    if daemon:
        env["KJIT_SOCKET"] = str(daemon.socket)
    if SANITIZED:
        # ASan must be loaded first, and needs the C++ runtime to pass NumPy's exceptions on.
        paths = (subprocess.getoutput(f"cc -print-file-name=lib{x}.so") for x in ("asan", "stdc++"))
        env["LD_PRELOAD"] = " ".join(paths)
        env |= {"ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
