"""Installing the Python package, and testing it under the sanitizers."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from binding import SANITIZED, python
from harness import ROOT


@pytest.mark.skipif(not SANITIZED, reason="test_python.py runs by itself in a plain build")
def test_the_binding_with_asan_preloaded():
    report = python("-m", "pytest", "-qrs", "-p", "no:cacheprovider", ROOT / "test/test_python.py")
    if skipped := [line for line in report.splitlines() if line.startswith("SKIPPED")]:
        warnings.warn("\n".join(["with ASan preloaded:", *skipped]), stacklevel=1)


@pytest.mark.skipif(SANITIZED, reason="pip makes its own plain build")
@pytest.mark.skipif(not Path("/usr/include/cjson").exists(), reason="needs cJSON's headers")
def test_pip_installs_a_working_typed_package(daemon, tmp_path):
    pytest.importorskip("setuptools", "70.1")
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for folder in "src", "include":
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("build"))
    shutil.copy(ROOT / "Makefile", checkout)
    install = ["install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    env = {"PATH": os.environ["PATH"], "CFLAGS": "-O0"}
    subprocess.run(
        [sys.executable, "-m", "pip", *install, checkout / "src/python"], env=env, check=True
    )
    shutil.rmtree(checkout)

    assert (site / "kjit/py.typed").exists() and (site / "kjit/_native.pyi").exists()
    env |= {"PYTHONPATH": str(site), "KJIT_SOCKET": str(daemon.socket)}
    printed = subprocess.check_output([sys.executable, ROOT / "docs/examples/scale.py"], env=env)
    assert printed.endswith(b" 87.5\n")
