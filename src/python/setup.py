"""Has the checkout's Makefile build the extension, which holds libkjit."""

import os
import re
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[2]


class BuildWithMake(build_ext):
    def build_extension(self, ext: Extension) -> None:
        destination = self.get_ext_fullpath(ext.name)
        self.mkpath(os.path.dirname(destination))
        with TemporaryDirectory() as build:
            target = f"{build}/python/kjit/_native.abi3.so"
            settings = [f"BUILD={build}", f"PYTHON_INCLUDE={sysconfig.get_path('include')}"]
            settings += ["SETUP=0", "TOOLKIT=unused"]  # installs nothing, and needs no CUDA
            self.spawn(["make", "-C", str(ROOT), f"-j{os.cpu_count()}", *settings, target])
            self.copy_file(target, destination)


setup(
    version=re.findall(r'KJIT_VERSION "(.+)"', (ROOT / "include/kjit.h").read_text())[0],
    ext_modules=[Extension("kjit._native", [], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithMake},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
